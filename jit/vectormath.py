# mypy: disable-error-code="empty-body"
from weftline.jit.markers import function
from weftline.jit.vocabulary import extern, f32, f64


@extern
def expf(x: f32) -> f32: ...
@extern
def exp(x: f64) -> f64: ...
@function
def exp32(x: f32) -> f32:
    return expf(x)


@function
def exp64(x: f64) -> f64:
    return exp(x)


@extern
def logf(x: f32) -> f32: ...
@extern
def log(x: f64) -> f64: ...
@function
def log32(x: f32) -> f32:
    return logf(x)


@function
def log64(x: f64) -> f64:
    return log(x)


@extern
def tanhf(x: f32) -> f32: ...
@extern
def tanh(x: f64) -> f64: ...
@function
def tanh32(x: f32) -> f32:
    return tanhf(x)


@function
def tanh64(x: f64) -> f64:
    return tanh(x)
