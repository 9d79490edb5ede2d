import pytest

from samerun import SamerunError
from samerun.certificates import requirements
from samerun.certificates.policy import Policy, read_policy
from samerun.drills.record import Drill, DrillResult, Family, Recovery
from samerun.record import EXITS
from samerun.result import Result

TEXT = '# pour la café\nprofile = "spot"\ngrace-seconds = 120\nmost_steps_lost = 1\n'


@pytest.fixture
def read(tmp_path):
    def policy(text, *encoding, **options):
        (tmp_path / "policy.toml").write_text(text, *encoding, **options)
        return read_policy(str(tmp_path / "policy.toml"))

    return policy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_policy_reads_the_same_however_it_was_saved(read, encoding, newline):
    policy = read(TEXT, encoding, newline=newline)
    assert (policy.families, policy.grace_seconds, policy.most_steps_lost) == (read_policy("spot").families, 120, 1)


def test_listing_drills_replaces_those_of_the_profile(read):
    assert read("") == read_policy("exact")
    assert read("drills = []").families == ()
    assert read('drills = ["truncate", "missing", "missing"]').families == ("missing", "truncate")
    assert read('drills = "missing"').families == ("missing",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("most-step-lost = 1", "Did you mean most-steps-lost?"),
        ('drills = ["bitflip"]', "Did you mean bit-flip?"),
        ('profile = "Spot"', "Did you mean spot?"),
        ('profile = "spot"\nnotice = "slrum"', "Did you mean slurm?"),
        ("[policy]\ndrills = []", "'policy' is no key"),
        ('most-steps-lost = "few"', "most-steps-lost"),
        ("most-steps-lost = 1\nmost_steps_lost = 9", "twice"),
        ("longest-recovery-seconds = nan", "longest-recovery-seconds"),
        ("drills = [", "policy.toml"),
        ("tolerance = 0.1", 'evidence = "close"'),
        ("grace-seconds = 5", '"preempt"'),
        ('drills = ["truncate"]\nmost-steps-lost = 5', "needs one of"),
    ],
)
def test_a_mistake_in_a_policy_is_named(read, text, said):
    with pytest.raises(SamerunError, match="bad-policy") as raised:
        read(text)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("verdict", "evidence", "needed", "status"),
    [
        ("same", "bitwise", "bitwise", "passed"),
        ("same", "bitwise", "close", "passed"),
        ("same", "close", "close", "passed"),
        ("same", "close", "bitwise", "failed"),
        ("same", "samples", "close", "failed"),
        ("inconclusive", "none", "bitwise", "unknown"),
        ("diverged", "bitwise", "bitwise", "failed"),
    ],
)
def test_a_check_needs_its_evidence_and_accepts_no_cause(verdict, evidence, needed, status):
    result = Result(verdict=verdict, evidence=evidence, checks=[], points=[], accepted=True)
    assert requirements.of_check(Policy(evidence=needed), result).status == status


def drilled(preempt="passed", manifest="skipped", drill=None, **more):
    statuses = {name: status for name, status in (("preempt", preempt), ("manifest", manifest)) if status}
    fields = {"outcome": "recovered", "passed": True, "case": "", "what": ""} | (drill or {})
    drills = [Drill(family=name, **fields) for name, status in statuses.items() if status == "passed"]
    families = [Family(name=name, status=status) for name, status in statuses.items()]
    return DrillResult(**{"verdict": "passed", "families": families, "findings": [], "drills": drills} | more)


def recovery(seconds):
    return Recovery(seconds=seconds, stages=[], mtbf_seconds=1)


@pytest.mark.parametrize(
    ("limits", "result", "status"),
    [
        ({}, drilled(), 0),
        ({}, drilled(preempt="skipped"), 3),
        ({}, drilled(preempt="unknown"), 3),
        ({}, drilled(preempt=None), 3),
        ({}, drilled(drills=[]), 3),
        ({}, drilled(manifest="unknown"), 3),
        ({}, drilled(manifest="failed"), 1),
        ({}, drilled(verdict="inconclusive"), 3),
        ({}, drilled(baseline="clean-resume"), 1),
        ({}, drilled(self_tests=drilled(drill={"passed": False}).drills), 3),
        ({"most_steps_lost": 0}, drilled(drill={"steps_lost": 0}), 0),
        ({"most_steps_lost": 0}, drilled(drill={"steps_lost": 1}), 1),
        ({"most_steps_lost": 0}, drilled(), 3),
        ({"saved_in_time": True}, drilled(drill={"saved_in_time": True}), 0),
        ({"saved_in_time": True}, drilled(drill={"saved_in_time": False}), 1),
        ({"saved_in_time": True}, drilled(), 3),
        ({"longest_recovery_seconds": 5}, drilled(recovery=recovery(5)), 0),
        ({"longest_recovery_seconds": 5}, drilled(recovery=recovery(6)), 1),
        ({"longest_recovery_seconds": 5}, drilled(), 3),
    ],
)
def test_only_what_was_shown_meets_a_policy(limits, result, status):
    policy = Policy(drills=("preempt",), drills_if_applicable=("manifest",), **limits)
    assert EXITS[requirements.verdict_of(requirements.of_drill(policy, result))] == status
