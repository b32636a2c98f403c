"""Statements, against the usage of their months."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.violations import Violation

# A tenant, a month, a class, a kind, and a price, which is negative for what was lent.
Item = tuple[str, str, str, str, Decimal]


def never_change(history: History) -> Iterator[Violation]:
    """Nor does a closed month get more, so a close that was cut short would show."""
    earlier, now = (_by_month(each.ledger["statements"]) for each in (history.last, history.sample))
    for month, digests in earlier.items():
        if now[month] != digests:
            yield Violation("Statements", f"The statements of {month} have changed since they were issued.")


def audit(books: dict[str, list[Row]]) -> Iterator[Violation]:
    yield from _equal_the_usage(books["statements"], books["used_in_closed_months"])
    taken = defaultdict(list)
    for statement in books["statements"]:
        for line in statement["lines"]:
            taken[line.get("adjustment_id")].append(statement["id"])
        if statement["told"] != 1:
            title = f"{statement['tenant']}/{statement['month']}"
            yield Violation("Statements", f"{title} is announced {statement['told']} times.")
    for row in books["adjustments"]:
        if taken[row["id"]] != [row["statement"]] * bool(row["statement"]):
            said = f"The adjustment {row['id']} is on the statements {taken[row['id']]}, and names {row['statement']}."
            yield Violation("Statements", said)


def _equal_the_usage(statements: list[Row], used: list[Row]) -> Iterator[Violation]:
    """A month's lines and its later corrections: to the microsecond, and to the cent with halves to even."""
    microseconds, cents, due = Counter[Item](), Counter[Item](), Counter[Item]()
    for statement in statements:
        for line in (line for line in statement["lines"] if line.get("rate")):
            gpu_class, kind, price, is_earning, _ = line["rate"]
            rate = ("lent", -Decimal(price)) if is_earning else (kind, Decimal(price))
            item = statement["tenant"], line.get("corrects") or statement["month"], gpu_class, *rate
            microseconds[item] += line["time"]
            cents[item] += int(100 * Decimal(line["amount"]))
    for row in used:
        due[row["tenant"], row["month"], row["gpu_class"], row["kind"], row["price"]] = int(
            row["seconds"] * 10**6
        )
    for item in sorted(due.keys() | microseconds.keys()):
        cost = round(100 * Fraction(item[-1]) * due[item] / (3600 * 10**6))
        if (microseconds[item], cents[item]) != (due[item], cost):
            stated = f"{microseconds[item]} GPU-microseconds and {cents[item]} cents"
            yield Violation(
                "Statements", f"{item} is stated as {stated}, and came to {due[item]} and {cost}."
            )


def _by_month(statements: list[Row]) -> dict[str, set[str]]:
    digests = defaultdict(set)
    for row in statements:
        digests[row["month"]].add(row["digest"])
    return digests
