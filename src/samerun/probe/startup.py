"""What happens in a job's process before its own first line."""

import os

from samerun.probe import FORK_VARIABLE, HOME_VARIABLE, REPAIR_VARIABLE, RUN_VARIABLE, forks, hosts

_STEP_SOURCES = ("torch", "samerun.adapt")


def start() -> None:
    if HOME_VARIABLE in os.environ:
        hosts.settle()
    forking = os.environ.get(FORK_VARIABLE)
    if forking == "use":
        forks.hand_over()

    # Not at the top: a process that hands over should not pay for these.
    from samerun.probe import adapters, files, imports, repairs, server
    from samerun.probe.link import link

    imports.install()
    files.install()
    imports.after("torch", _hook_torch)
    imports.after("samerun.adapt", _hear_reports)
    if REPAIR_VARIABLE in os.environ:
        repairs.prepare()
    if RUN_VARIABLE in os.environ:
        adapters.install()
        if forking == "lead":
            server.lead()
        elif forking == "serve":
            server.serve()
        link.open()
        if hosts.away:
            hosts.join(link.plan.traced)
        files.listeners.append(link.note_file)
        if link.plan.samples:
            from samerun.probe import samples

            samples.install()
        if link.plan.deterministic:
            imports.after("torch", _make_deterministic)
        if link.plan.experiment:
            imports.after_first(_STEP_SOURCES, _start_experiment)
        if link.plan.drill:
            imports.after_first(_STEP_SOURCES, _start_drill)
    if REPAIR_VARIABLE in os.environ:
        imports.after_first(_STEP_SOURCES, lambda _: repairs.start(os.environ[REPAIR_VARIABLE]))


def _hook_torch(_: object) -> None:
    from samerun.probe import hooks, observing
    from samerun.probe.recording.recorder import Recorder

    hooks.install()
    if RUN_VARIABLE in os.environ:
        observing.keep_observing(Recorder)


def _make_deterministic(_: object) -> None:
    from samerun.probe.recording import recorder

    recorder.make_deterministic()


def _hear_reports(_: object) -> None:
    from samerun.probe import observing, registry
    from samerun.probe.recording.reports import ReportRecorder

    registry.loop = observing.ReportedLoop()
    if RUN_VARIABLE in os.environ:
        observing.keep_observing(ReportRecorder)


def _start_drill(_: object) -> None:
    from samerun.probe import drilling

    drilling.start()


def _start_experiment(_: object) -> None:
    from samerun.probe import experiments

    experiments.start()
