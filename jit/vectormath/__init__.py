"""Elementary functions without branches, calls or tables, so that loops over them vectorise.

Each is within 4 ULP of the true value, whether or not `multiply_add` fuses. Where that form covers
only the usual arguments, a test such as `is_near` says which those are. As in NumPy, a bad argument
gives an infinity or NaN and raises nothing.

Each `q` is a weighted minimax polynomial, and the error quoted is the relative error that it leaves
in the reduced function. Its coefficients were rounded from the lowest power up, refitting the rest
each time. The float64 functions work as their float32 twins do.

`min` and `max` keep their first argument if it is NaN, and the polynomials then pass it on.
"""
