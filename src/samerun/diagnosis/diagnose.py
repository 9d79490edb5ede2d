"""Say what a failing resume lost: by proof where one can be had, and otherwise as a lead."""

from dataclasses import dataclass

from samerun.diagnosis import search
from samerun.diagnosis.causes import Explainer
from samerun.diagnosis.lab import Lab, Member, NotReproduced
from samerun.probe import adapters
from samerun.probe.events import Crash
from samerun.probe.plan import Slot
from samerun.result import Cause, Diagnosis, Experiment, Kind
from samerun.text import counted
from samerun.trials.bench import Bench
from samerun.trials.resume import Resume
from samerun.trials.tour import Tour

MOST_POINTS = 2
MOST_NAMED = 12
MOST_TRIALS = 60

_LEADS: dict[str, Kind] = {
    "restored-parameters": "parameters",
    "restored-aliases": "parameters",
    "restored-buffers": "buffers",
    "restored-optimizer": "optimizer",
    "restored-optimizer-parameters": "optimizer",
    "batches": "data",
    "learning-rates": "scheduler",
    "step-count": "counter",
}


@dataclass
class Explanation:
    causes: list[Cause]
    diagnosis: Diagnosis | None = None
    lab: Lab | None = None
    proof: search.Proof | None = None

    @property
    def is_proved(self) -> bool:
        return any(cause.confirmed for cause in self.causes)


def diagnose(
    bench: Bench, tour: Tour, by_experiment: bool, hint: Kind | None = None, is_noisy: bool = False
) -> Explanation:
    """What looks like noise may be a lost generator with no seed, so even then that much is tried."""
    most_points, widest = (1, search.Tier.CORE) if is_noisy else (MOST_POINTS, search.Tier.REST)
    failing = tour.failing
    if observed := _plain_to_see(bench, failing[0]):
        return Explanation([observed])
    explanation = Explanation(leads(failing[0]))
    # A point at the very edge of an epoch may defeat a transplant that another allows.
    comparable = {one.point.index: one for one in reversed(failing) if not _plain_to_see(bench, one)}
    for _, one in sorted(comparable.items())[: most_points if by_experiment else 0]:
        try:
            lab = Lab(bench, tour, one)
        except NotReproduced:
            note = "A second control and its resume did not show the difference, so nothing could be tried."
            explanation.diagnosis = explanation.diagnosis or Diagnosis(one.point.step, 0, note=note)
            continue
        if proof := search.prove(lab, hint, widest):
            causes = Explainer(lab, proof).causes()
            return Explanation(causes, _proved(lab, proof, causes), lab, proof)
        explanation.diagnosis, explanation.lab = _unproved(lab), lab
    return explanation


def leads(failing: Resume) -> list[Cause]:
    found: dict[Kind, Cause] = {}
    for mismatch in failing.findings.having("failed"):
        if kind := _LEADS.get(mismatch.check):
            summary = f"a difference in {mismatch}"
            found.setdefault(kind, Cause(kind=kind, confirmed=False, summary=summary))
    return list(found.values())


def _plain_to_see(bench: Bench, failing: Resume) -> Cause | None:
    """A crash or a fresh start was observed directly, and needs no transplant."""
    failure, job = failing.failure, bench.workspace.job
    assert failure
    checkpoint = failing.point.shown(bench)
    if failure.check == "resume-exit":
        crash = next(iter(failing.run.trace.all(Crash)), None)
        summary = f"the resume from {checkpoint} fails: {failure.detail}"
        summary += f": {crash.message}" if crash and crash.message else ""
        fix = f"the whole error is in {failing.run.log.name}, among the logs"
        if crash and crash.exception == "UnpicklingError" and "weights_only" in crash.message:
            summary = f"the resume from {checkpoint} fails: {failure.detail}: torch.load refuses what the job saved"
            fix = f"save only tensors and plain values, or allow the rest with torch.serialization.safe_globals; {fix}"
        return Cause(
            kind="resume-crash", where=crash.where if crash else None, confirmed=True, summary=summary, fix=fix
        )
    if failure.check not in ("resumed", "resumed-step"):
        return None
    how = "reads" if not failing.run.read.isdisjoint(failing.point.files) else "never opens"
    then = "starts over" if failure.check == "resumed" else f"goes back to {failure.detail}"
    fix = "have the job look for its newest checkpoint where, and under the name that, it saves it"
    if not (job.resume or job.resume_command) and failure.check == "resumed":
        usual = adapters.named(failing.run.trace.framework).usual_resume
        fix = f"if the job must be told to resume, say how, as in --resume '{usual}'; otherwise {fix}"
    summary = f"the job {how} {checkpoint}, and {then}"
    return Cause(kind="restart", variable=checkpoint, confirmed=True, summary=summary, fix=fix)


def _proved(lab: Lab, proof: search.Proof, causes: list[Cause]) -> Diagnosis:
    lead, failure, last = lab.donor.trace.lead, proof.longest.failure, _last_identical(lab, proof.longest)
    first = lead.step_of(lab.baseline.alignment.start)
    note = f"After that, {failure} differs again, and no further transplant removed it." if failure else None
    if failure and failure.check == "step-count" and any(cause.kind == "counter" for cause in causes):
        note = None  # A shifted counter leaves its loop the same number of turns.
    spared = [slot for slot in search.pool(lab, proof.seam, search.Tier.EVOLVING) if slot not in proof.members]
    return Diagnosis(
        lab.point.step, lab.experiments, (first, max(first, last)), _names(spared), note, _trials(lab, proof)
    )


def _unproved(lab: Lab) -> Diagnosis:
    tried = [*search.pool(lab, "line", search.Tier.REST), *search.pool(lab, "forward", search.Tier.LIBRARY)]
    examined = max((passed.pieces for passed in lab.passed.values()), default=0)
    note = (
        f"No cause was proved. Of {counted(examined, 'piece')} of live state, {len(set(tried))} differed; putting "
        "them back, with and without the control's batches, did not remove the difference. What is lost may be "
        "a hook or other code that the resume does not set up, or be in a native library, another process or a file."
    )
    return Diagnosis(lab.point.step, lab.experiments, None, _names(tried), note, _trials(lab, None))


def _last_identical(lab: Lab, resume: Resume) -> int:
    failure = resume.failure
    return lab.donor.trace.lead.steps_before(
        failure.index if failure else resume.reached - (resume.run.ending != "finished")
    )


def _trials(lab: Lab, proof: search.Proof | None) -> list[Experiment]:
    transplants = [(members, resume) for (_, members, _), resume in lab.trials.items()]
    return [
        Experiment(
            name=resume.run.name,
            put_back=sorted(map(str, members))[:MOST_NAMED],
            pieces=len(members),
            identical=search.is_identical(resume),
            step=resume.failure.step if resume.failure else _last_identical(lab, resume),
            first_difference=str(resume.failure) if resume.failure else None,
            is_proof=proof is not None and members == set(proof.members) and search.is_identical(resume),
        )
        for members, resume in [(frozenset(), lab.baseline), *transplants[-MOST_TRIALS:]]
    ]


def _names(members: list[Member]) -> list[str]:
    # Gradients left over from the last step differ in nearly every job.
    slots = (member for member in members if isinstance(member, Slot) and member.part != "gradients")
    return list(dict.fromkeys(map(str, slots)))[:MOST_NAMED]
