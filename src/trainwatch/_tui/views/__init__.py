"""One module a view. Each is imported when it is first shown."""

from pkgutil import resolve_name

from trainwatch._tui.views.base import View

VIEWS = {
    "Overview": "overview:OverviewView",
    "Charts": "charts:ChartsView",
    "Steps": "steps:StepsView",
    "Checkpoints": "checkpoints:CheckpointsView",
    "Alerts": "alerts:AlertsView",
    "Compare": "compare:CompareView",
    "Details": "details:DetailsView",
    "Samples": "samples:SamplesView",
    "Disk": "disk:DiskView",
    "Help": "help:HelpView",
}


def view_called(name: str) -> type[View]:
    found: type[View] = resolve_name(f"{__name__}.{VIEWS[name]}")
    return found
