"""Digits the slow way, through Python's own `str` and `Decimal`."""

import math
from collections import Counter
from decimal import Decimal
from itertools import groupby, pairwise

import numpy as np

KEYS = {int(k): divmod(place, 3) for place, k in enumerate("123456789 0") if k != " "}


def digits_of(value):
    """The digits as text, or None for a missing value."""
    if value is None or isinstance(value, str):
        return value and "".join(filter(str.isdigit, value.lower().partition("e")[0]))
    if isinstance(value, int | np.integer):
        return str(abs(int(value)))
    if isinstance(value, Decimal):
        return "".join(map(str, value.as_tuple().digits))
    if not math.isfinite(value):
        return None
    shortest = abs(Decimal(str(value))).normalize()
    if shortest == int(shortest) and abs(float(value)) < 1e16:
        return str(int(shortest))
    return digits_of(shortest)


def basic_features(text):
    digits = [int(character) for character in text]
    return [sum(abs(a - b) for a, b in pairwise(digits)), *map(digits.count, range(10))]


def features(text):
    digits = [int(character) for character in text]
    steps = [b - a for a, b in pairwise(digits)]
    moves = [(KEYS[b][0] - KEYS[a][0], KEYS[b][1] - KEYS[a][1]) for a, b in pairwise(digits)]
    behind = [digits[max(place - 5, 0) : place][::-1] for place in range(len(digits))]
    pieces = (digits[place : place + n] for place in range(len(digits)) for n in range(1, 11))
    directions = groupby(np.sign(steps).tolist())
    shares = [count / len(digits) for count in Counter(digits).values()]
    basic = ["adjacent_diff_sum", *(f"count_{digit}" for digit in range(10))]
    return {
        **dict(zip(basic, basic_features(text), strict=True)),
        "length": len(digits),
        **{
            f"repeats_{lag}": sum(a == b for a, b in zip(digits, digits[lag:], strict=False))
            for lag in range(1, 6)
        },
        "near_repeats": sum(
            5 - last.index(digit)
            for digit, last in zip(digits, behind, strict=True)
            if digit in last
        ),
        "steps_1": sum(abs(step) == 1 for step in steps),
        "steps_2": sum(abs(step) == 2 for step in steps),
        "turning_points": sum(a * b < 0 for a, b in pairwise(steps)),
        "keypad_distance": sum(abs(down) + abs(across) for down, across in moves),
        "keypad_neighbours": sum(max(map(abs, move)) == 1 for move in moves),
        "keypad_lines": sum(a == b != (0, 0) for a, b in pairwise(moves)),
        "longest_distinct": max(len(piece) for piece in pieces if len(set(piece)) == len(piece)),
        "longest_repeat": max(len(list(run)) for _, run in groupby(digits)),
        "longest_run": 1 + max((len(list(run)) for way, run in directions if way), default=0),
        "distinct": len(set(digits)),
        "entropy": -sum(share * math.log2(share) for share in shares),
    }


def without_noise(value):
    """The short decimal that a float stands for, or else the value as it is."""
    if not isinstance(value, np.floating) or not math.isfinite(value):
        return value
    exact, precision = abs(Decimal(str(value))).normalize(), np.finfo(value).nmant + 1
    _, digits, exponent = exact.as_tuple()
    if exponent >= -2 or (precision == 53 and len(digits) < 13):
        return value
    ulps, cent = exact * 4 / 2**precision, Decimal("0.01")
    cancelled = min(exact / 10**6, Decimal("1e-7")) if precision == 53 else 0
    short = min(Decimal(1).scaleb(exact.adjusted() + 1 - {53: 12, 24: 4, 11: 1}[precision]), cent)
    for step, slack in ((cent, max(ulps, cancelled)), (short, ulps)):
        if abs(exact.quantize(step) - exact) <= min(slack, step / 20):
            return float(exact.quantize(step))
    return value


def benford_digits(values, test):
    """How often each digit, or pair, occurs. For the last two, give values with fixed places."""
    found = Counter()
    for value in values:
        text = (digits_of(without_noise(value)) or "").lstrip("0")
        if len(text) == 1 and not isinstance(value, int | np.integer):
            text += "0"
        if len(text) >= (1 if test == "first" else 2):
            part = {"first": text[0], "second": text[1:2], "first-two": text[:2]}.get(
                test, text[-2:]
            )
            found[int(part)] += 1
    return found
