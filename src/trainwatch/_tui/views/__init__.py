"""One module a view."""

from trainwatch._tui.views.alerts import AlertsView
from trainwatch._tui.views.base import View
from trainwatch._tui.views.charts import ChartsView
from trainwatch._tui.views.checkpoints import CheckpointsView
from trainwatch._tui.views.compare import CompareView
from trainwatch._tui.views.details import DetailsView
from trainwatch._tui.views.disk import DiskView
from trainwatch._tui.views.help import HelpView
from trainwatch._tui.views.overview import OverviewView
from trainwatch._tui.views.samples import SamplesView
from trainwatch._tui.views.steps import StepsView

VIEWS: dict[str, type[View]] = {
    "Overview": OverviewView,
    "Charts": ChartsView,
    "Steps": StepsView,
    "Checkpoints": CheckpointsView,
    "Alerts": AlertsView,
    "Compare": CompareView,
    "Details": DetailsView,
    "Samples": SamplesView,
    "Disk": DiskView,
    "Help": HelpView,
}
