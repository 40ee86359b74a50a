"""Every Hydra application in the environment imports these modules, so they import nlpexp only once it is running."""
