"""Which rows of train are held out, as dev or in folds."""
