"""The saved model at work: loading, predicting, exporting and searching."""
