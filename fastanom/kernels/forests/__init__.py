"""Binary trees with one cut in each node: the Isolation Forest's and the classifier's."""
