"""The compiled part of `ops`: from a call to a push, and the memory of arrays.

`state.py` names every piece. A function here that gives None or False has set an exception, unless
it says otherwise.
"""
