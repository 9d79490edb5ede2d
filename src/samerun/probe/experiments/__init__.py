"""The probe's half of a diagnosis: carry a control's live state into a resume."""

from samerun.probe import files, observing
from samerun.probe.experiments.approach import Approach
from samerun.probe.experiments.donor import Donor
from samerun.probe.experiments.receivers import Comparer, Scouting, Transplanter
from samerun.probe.experiments.watcher import Watcher
from samerun.probe.link import link
from samerun.probe.plan import Donate, Receive, Scout

_RECEIVERS = {"compare": Comparer, "transplant": Transplanter, "watch": Watcher}


def start() -> None:
    experiment: Approach
    match link.plan.experiment:
        case Scout() as scout:
            experiment = Scouting(scout)
        case Donate() as donate:
            experiment = Donor(donate)
        case Receive() as receive:
            experiment = _RECEIVERS[receive.action](receive)
    # Ahead of the recorder, which must see the state as the experiment leaves it.
    observing.observers.insert(0, experiment)
    files.listeners.append(experiment.file_used)
    if experiment.rank in experiment.routes and not experiment.route.is_load_seen:
        experiment.follow_load()
