import pickle
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastanom as fa
from tests.naive import digits as naive

TESTS = ["first", "second", "first-two", "last-two"]


def seen(values, test, **options):
    result = fa.digits.benford(values, test, **options)
    return {int(d): int(n) for d, n in zip(result.digits, result.observed, strict=True) if n}


def conforming(rng, size):
    return np.round(10 ** rng.uniform(2, 7, size), 2)


@pytest.fixture(scope="module")
def amounts(real_data):
    return pq.read_table(real_data / "corporate_payment.parquet")["Amount"].to_numpy()


def test_the_corporate_payments(amounts):
    positive = fa.digits.benford(amounts[amounts > 0], "first-two")
    assert positive.count == 185_083
    assert positive.mad == pytest.approx(0.002336614, abs=5e-10)
    assert positive.chi2 == pytest.approx(32100.90, abs=0.005)
    assert positive.conformity == "nonconforming"
    first, pairs = (fa.digits.benford(amounts[amounts >= 10], t) for t in ("first", "first-two"))
    assert (first.count, first.conformity) == (177_763, "marginal")
    assert (round(first.mad, 5), round(pairs.mad, 5)) == (0.01464, 0.00243)


def test_values_that_other_tools_misread():
    values = [0.29, 0.58, 19.99, 999999999999999]
    for form in (values, np.array(values), list(map(str, values))):
        assert seen(form, "first-two") == {29: 1, 58: 1, 19: 1, 99: 1}
    assert seen([10, 20, 105], "second") == {0: 3}
    assert seen([10, 20, 105], "last-two") == {10: 1, 20: 1, 5: 1}


@pytest.mark.parametrize("test", ["first-two", "last-two"])
@pytest.mark.parametrize("five", [5.0, Decimal(5), "5.0", np.float32(5)])
def test_floats_and_decimals_are_padded(five, test):
    assert seen([five], test) == {50: 1}


def test_what_is_counted_apart():
    result = fa.digits.benford(pa.array([0, 0, None, 7, -7, -73, 120]), "second")
    assert (result.count, result.zeros, result.nulls, result.too_short) == (2, 2, 1, 2)
    result = fa.digits.benford([0.0, -0.0, np.nan, np.inf, -7.0], "last-two")
    assert (result.count, result.zeros, result.nulls, result.too_short) == (1, 2, 2, 0)
    result = fa.digits.benford(["000", "", None, "007", "-0.0"], "first")
    assert (result.count, result.zeros, result.nulls, result.observed[6]) == (1, 2, 2, 1)


@pytest.mark.parametrize("test", TESTS)
@given(st.lists(st.integers(-(2**62), 2**62) | st.integers(-120, 120)), st.integers(0, 30))
def test_integers_and_their_text(test, numbers, power):
    expected = naive.benford_digits(numbers, test)
    assert seen(numbers, test) == seen([f"{n:025}" for n in numbers], test) == expected
    wide = [number * 7**power for number in numbers]
    assert seen(wide, test) == naive.benford_digits(wide, test)


@pytest.mark.parametrize("test", TESTS[:3])
@given(
    st.sampled_from([16, 32, 64]).flatmap(
        lambda w: st.tuples(st.just(w), st.lists(st.floats(width=w)))
    )
)
def test_floats(test, drawn):
    floats = np.array(drawn[1], f"float{drawn[0]}")
    assert seen(floats, test) == naive.benford_digits(floats, test)


@pytest.mark.parametrize("test", TESTS)
def test_amounts_give_one_result_in_every_type(test, rng):
    cents = np.append(rng.integers(10, 10 ** rng.integers(2, 7, 3000)), [500, 120_000, 7780, 0])
    decimals = [Decimal(int(number)).scaleb(-2) for number in cents]
    forms = [cents / 100, (cents / 100).astype(np.float32), decimals]
    forms += [
        pa.array(decimals, kind(9, 2)) for kind in (pa.decimal32, pa.decimal128, pa.decimal256)
    ]
    forms += [[f"{number / 100:{style}}" for number in cents] for style in ("", "g", ".2f")]
    for form in forms:
        assert seen(form, test) == naive.benford_digits(cents, test)


@pytest.mark.parametrize("test", ["first", "second", "first-two", "last-two"])
@pytest.mark.parametrize(
    ("compute", "dtype", "places"),
    [
        (np.add, "f8", 2),
        (np.subtract, "f8", 2),
        (np.add, "f8", 1),
        (np.add, "f8", 9),
        (np.multiply, "f8", 2),
        (np.add, "f4", 2),
    ],
)
def test_computed_amounts_have_the_digits_of_the_rounded_ones(rng, test, compute, dtype, places):
    a, b = (np.ceil(10 ** rng.uniform(0, 5, (2, 20_000))) / 10**places).astype(dtype)
    computed = compute(a, b)
    rounded = computed.astype(float).round(2 * places if compute is np.multiply else places)
    assert (computed != rounded.astype(dtype)).mean() > 0.1
    assert seen(computed, test) == seen(rounded, test)
    if dtype == "f8":  # as a CSV file holds them
        assert seen(list(map(str, computed.tolist())), test) == seen(rounded, test)


@pytest.mark.parametrize(
    ("value", "first", "last"),
    [(0.9999999, 99, 99), (1999999999999.99, 19, 99), (2.99999999999, 29, 99), (5.5e-17, 55, 55)],
)
def test_a_decimal_that_a_float_holds_exactly_is_no_noise(value, first, last):
    assert (seen([value], "first-two"), seen([value], "last-two")) == ({first: 1}, {last: 1})


def test_a_stray_float_does_not_shift_the_last_digits():
    assert seen([77.8, 19.99] * 100 + [1 / 3], "last-two") == {80: 100, 99: 100, 33: 1}


@pytest.mark.parametrize("test", TESTS)
def test_the_statistics(test, rng):
    result = fa.digits.benford(conforming(rng, 50_000), test)
    pairs = {pair: np.log10((pair + 1) / pair) for pair in range(10, 100)}
    share = {
        "first": lambda d: np.log10((d + 1) / d),
        "second": lambda d: sum(pairs[10 * first + d] for first in range(1, 10)),
        "first-two": pairs.get,
        "last-two": lambda d: 0.01,
    }[test]
    shares, count = np.array([share(digit) for digit in result.digits]), 50_000
    assert result.expected == pytest.approx(count * shares)
    assert (result.chi2, result.p_value) == pytest.approx(
        stats.chisquare(result.observed, result.expected)
    )
    gaps = result.observed / count - shares
    assert result.mad == pytest.approx(np.abs(gaps).mean())
    corrected = np.abs(gaps) - np.where(np.abs(gaps) > 0.5 / count, 0.5 / count, 0)
    assert result.z == pytest.approx(
        np.sign(gaps) * corrected / np.sqrt(shares * (1 - shares) / count)
    )
    assert result.conformity == "close"


@pytest.mark.parametrize("test", TESTS)
def test_chance_is_never_called_nonconforming(test, rng):
    sizes = np.repeat([1, 5, 20, 100, 250, 400, 800, 1300, 1500, 2000, 4000], 25)
    by = np.repeat(np.arange(len(sizes)), sizes)
    groups = fa.digits.benford(conforming(rng, len(by)), test, by=by).groups.to_pylist()
    assert "nonconforming" not in {group["conformity"] for group in groups}
    assert {group["conformity"] for group in groups if group["count"] <= 100} == {"too few"}


def test_the_verdicts_follow_the_mad():
    perfect = np.round(100_000 * np.log10(1 + 1 / np.arange(1, 10))).astype(int)
    verdicts = {0.005: "close", 0.007: "acceptable", 0.013: "marginal", 0.016: "nonconforming"}
    for mad, verdict in verdicts.items():
        moved = round(mad * 450_000) * np.array([-1, 1, 0, 0, 0, 0, 0, 0, 0])
        assert fa.digits.benford(np.repeat(range(1, 10), perfect + moved)).conformity == verdict
    assert fa.digits.benford(np.arange(100, 1000, 3)).conformity == "nonconforming"


def test_a_small_sample_fails_only_if_it_is_blatant():
    assert fa.digits.benford([49.99] * 300, "first-two").conformity == "nonconforming"
    assert fa.digits.benford([49.99] * 20, "first-two").conformity == "too few"


@pytest.mark.parametrize("values", [[], [0, None]])
def test_no_values(values):
    for test in TESTS:
        result = fa.digits.benford(values, test)
        assert (result.count, result.conformity) == (0, "too few")
        assert np.isnan([result.mad, result.chi2, result.p_value, *result.z]).all()


def test_groups_are_ranked_by_departure_beyond_chance(rng):
    honest = np.repeat(np.arange(300), rng.choice([1, 3, 30, 3000], 300)).astype(str).tolist()
    vendors = [*honest, *["forger"] * 150, None, "idle"]
    values = np.r_[conforming(rng, len(honest)), rng.uniform(400, 1000, 150), 9, 0]
    table = pa.table({"amount": values, "vendor": pa.array(vendors).dictionary_encode()})
    result = fa.digits.benford(table, column="amount", by="vendor")
    groups = result.groups.to_pylist()
    assert (groups[0]["group"], groups[-1]["group"]) == ("forger", "idle")
    assert {g["group"]: g["count"] for g in groups} == {**Counter(vendors), "idle": 0}
    assert result.as_dict() == fa.digits.benford(values).as_dict()
    for group in groups[:3] + groups[-9:-1]:
        alone = fa.digits.benford(values[np.array(vendors) == group["group"]]).as_dict()
        shared = ["count", "mad", "chi2", "p_value", "conformity"]
        assert [group[name] for name in shared] == pytest.approx([alone[name] for name in shared])


@pytest.mark.parametrize("test", ["second", "last-two"])
def test_parts_merge_to_the_whole(test, rng):
    values = np.r_[rng.integers(1, 20, 50), conforming(rng, 400_000)]
    by = rng.integers(20_000, size=len(values))
    merged = fa.digits.Benford(test).update(values[:50].astype(int), by=by[:50])
    assert merged.too_short
    rest = fa.digits.Benford(test).update(values[50:999], by=by[50:999])
    merged.merge(pickle.loads(pickle.dumps(rest.update(values[999:], by=by[999:]))))
    whole = fa.digits.benford(values, test, by=by, n_jobs=1)
    assert merged.as_dict() == whole.as_dict()
    for name in ("count", "mad", "chi2"):
        ours, theirs = (r.groups.sort_by("group")[name].to_numpy() for r in (merged, whole))
        np.testing.assert_allclose(ours, theirs)


def test_a_refused_update_or_merge_changes_nothing():
    result = fa.digits.benford([12, 34])
    for mistake, message in [
        (lambda: result.update(["1"] * 200_000 + ["x"]), "row 200000"),
        (lambda: result.update([1], by=["a"]), "grouped by"),
        (lambda: result.update([1], by=["a", "b"]), "one for each"),
        (lambda: result.update([1], by="vendor"), "must be a list"),
        (lambda: result.update([1], by=pa.array([[1]])), "Cannot group by"),
        (lambda: result.merge(fa.digits.Benford("second")), "Only another 'first'"),
        (lambda: fa.digits.benford([1], "frist"), "Did you mean 'first'"),
    ]:
        with pytest.raises(fa.FastanomError, match=message):
            mistake()
    assert result.count == 2


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (list(np.array([7, -7, 7])), {7: 2, -7: 1}),
        (list(np.array([1.5, -1.5, 1.5])), {1.5: 2, -1.5: 1}),
        ([Decimal("1.5"), Decimal("-1.5"), Decimal("1.5")], {"1.5": 2, "-1.5": 1}),
        ([1, -1.0, 1.0], {1: 2, -1: 1}),
        (np.array([2.0, np.nan, 2.0]), {2: 2, None: 1}),
        (["a", np.nan, "a"], {"a": 2, None: 1}),
    ],
)
def test_groups_in_a_list_keep_their_labels(by, groups):
    found = fa.digits.benford([1, 2, 3], by=by).groups.to_pydict()
    assert dict(zip(found["group"], found["count"], strict=True)) == groups


def test_a_missing_date_is_the_missing_group():
    days = np.array(["2020-01-01", "NaT"], "datetime64[D]")
    assert set(fa.digits.benford([1, 2], by=days).groups["group"].to_pylist()) == {
        "2020-01-01",
        None,
    }
