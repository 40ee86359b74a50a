"""Many saved runs on one loaded backbone, from Python or over HTTP."""
