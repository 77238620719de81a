"""What every method shares: the one fit, the fitted model, and the scikit-learn facade."""
