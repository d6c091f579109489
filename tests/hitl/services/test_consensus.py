"""`hitl.consensus` and the command of that name, on CSV files of votes."""

import pytest

import hitl
from tests.helpers import run_cli


@pytest.fixture
def votes_path(tmp_path):
    return tmp_path / "votes.csv"


@pytest.mark.parametrize("other_spelling", ["Zoe\u0301 Li", "Zo\u00e9\u00a0Li"])
def test_consensus_counts_worker_with_two_spellings_once(votes_path, other_spelling):
    text = f"task,worker,label\nt,Zo\u00e9 Li,1\nt,{other_spelling},1\nt,b,0\nt,c,0\n"
    votes_path.write_text(text, encoding="utf-8")
    (result,) = hitl.consensus(votes_path, "majority")
    assert result.probability == 0.333


def test_consensus_reports_task_with_two_spellings_under_first_spelling(votes_path):
    votes_path.write_text("task,worker,label\ncafe\u0301,a,1\ncaf\u00e9,b,1\n", encoding="utf-8")
    assert [result.task for result in hitl.consensus(votes_path)] == ["cafe\u0301"]


def test_consensus_command_prints_csv_with_escaped_cells(votes_path):
    votes_path.write_text('task,worker,label\n=1+1,a,1\n"x,y",a,0\n007,a,1\n007,b,0\n007,b,1\n')
    result = run_cli("consensus", votes_path, "--rule", "majority")
    assert result.stdout == 'task,label,probability\n\'=1+1,1,1.0\n"x,y",0,0.0\n007,1,1.0\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffVotes, March\r\n\r\nLabel;Worker; TASK ;note\r\nYes;a;t1;\r\n;;;\r\nFALSE;a;t2;hm\r\n;b;t2;\r\n",
        "task\tworker\tlabel\nt1\ta\t1.0\nt2\ta\t0\n",
    ],
)
def test_consensus_reads_spreadsheet_dialects(votes_path, text):
    votes_path.write_bytes(text.encode())
    assert [(result.task, result.label) for result in hitl.consensus(votes_path)] == [("t1", 1), ("t2", 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,1", "needs a header"),
        ("task,worker,label\nt,w,1\nt,v,maybe", "line 3: the label 'maybe'"),
        ("task,worker,label\nt,,1", "worker is missing"),
        ("task,worker,label\nt,1,w,1", "more cells"),
        ("task,worker,label\n", "no votes"),
    ],
)
def test_consensus_rejects_invalid_file_with_cause(votes_path, text, message):
    votes_path.write_text(text)
    with pytest.raises(hitl.HitlError, match=message):
        hitl.consensus(votes_path)
