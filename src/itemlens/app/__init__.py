"""`itemlens app`: forms in a browser, turned into calls of the Python API.

Only `tasks` and `columns` load the numerical libraries, in a worker process, so that the server starts at once.
"""
