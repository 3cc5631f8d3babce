"""Few labels and many predictions: the conditions at the predictions are estimated margins."""
