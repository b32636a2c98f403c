"""Who takes part in a soak, and what each does."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.soak.customers.bookings import Bookings
from benchmarks.soak.customers.cards import Cards
from benchmarks.soak.customers.groups import Groups
from benchmarks.soak.customers.holds import Holds
from benchmarks.soak.customers.kubevirt import KubeVirtVMs
from benchmarks.soak.customers.neighbours import Bystanding, Hostility
from benchmarks.soak.customers.pods import Pods, Replicas
from benchmarks.soak.customers.spot import Spot
from benchmarks.soak.customers.vms import VMs
from benchmarks.soak.diary import Diary
from benchmarks.soak.market import BOOKABLE, DRA_CLASS
from benchmarks.soak.people import Desk, Habit, Person
from benchmarks.soak.staff.budgets import Budgets
from benchmarks.soak.staff.hardware import Breakdowns, Credits, Maintenance
from benchmarks.soak.staff.machines import MachinePool
from benchmarks.soak.staff.months import Months
from benchmarks.soak.stage import PARENTS, POD_CLASS, VM_CLASS, Stage
from benchmarks.soak.terms import BYSTANDER, HOSTILE

# Each tenant's budget, by what it does once it is spent.
BUDGETS = {"gus": "block", "hal": "stop"}


def everyone(stage: Stage, diary: Diary, seed: int) -> Iterator[Person]:
    def desk_of(name: str) -> Desk:
        return Desk(stage, diary, name, seed)

    def alone(name: str, habit: Callable[[Desk], Habit], pause_seconds: float) -> Person:
        desk = desk_of(name)
        return Person(desk, [habit(desk)], pause_seconds)

    for desk in map(desk_of, PARENTS):
        holds = Holds(desk, (POD_CLASS, VM_CLASS), shareable=POD_CLASS)
        yield Person(desk, [Replicas(desk), holds, Pods(desk, POD_CLASS), KubeVirtVMs(desk)])
    for desk in map(desk_of, ("di", "ed")):
        pods = Pods(desk, BOOKABLE, most=2, with_deadline=0.7)
        yield Person(desk, [Groups(desk, BOOKABLE), pods, Bookings(desk)])
    for desk in map(desk_of, BUDGETS):
        holds = Holds(desk, (DRA_CLASS,), most=1, releases=BUDGETS[desk.name] != "stop")
        yield Person(desk, [holds, Cards(desk)], 2)
    desk = desk_of("flo")
    yield Person(desk, [Spot(desk), Groups(desk, POD_CLASS, spot=True)], 2)
    yield alone("ivy", VMs, 2)
    yield alone(HOSTILE, Hostility, 2)
    yield alone(BYSTANDER, Bystanding, 2)
    yield alone("buyer", MachinePool, 25)
    yield alone("hardware", Breakdowns, 2)
    yield alone("operator", Maintenance, 12)
    yield alone("support", Credits, 6)
    yield alone("treasurer", partial(Budgets, kinds=BUDGETS), 2)
    yield alone("accountant", Months, 12)
