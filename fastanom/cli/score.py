def score() -> None:
    raise NotImplementedError


def fit() -> None:
    raise NotImplementedError
