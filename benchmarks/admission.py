"""The webhook's answer to a tenant with a quota and many devices, against one with ten."""

from collections.abc import Iterator

from benchmarks import estates, figures, fleets, sites
from benchmarks.figures import Figure
from controlplane.processes.process import stop_all

FEW = 10


def run(devices: int, database: str, count: int) -> Iterator[Figure]:
    with sites.managed(fleets.generated(1), database) as site:
        stop_all(site.gpuplane.roles)
        figures.progress(f"admitting pods beside {FEW} and {devices} devices")
        few, many = estates.inside(site.gpuplane, "reviews.time_admission", FEW, devices, count)
    name = f"Admission, {devices} devices, {sites.DATABASES[database]}"
    yield figures.ratio(name, many, f"with {FEW}", few, at_most=2)
