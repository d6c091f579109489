from connectors.labelstudio.forms import Form
from hitl.pipeline.rounds import begin_round
from hitl.pipeline.stages import run_due_stage
from hitl.schemas.enums import RoundStage
from hitl.storage.tables import Task
from tests.helpers import list_rows


def test_round_resumes_interrupted_round_without_duplicate_tasks(workspace, photo_directory, open_synchronizer):
    workspace.add(photo_directory)
    with workspace.context.database.write_transaction() as session:
        begin_round(session)
    while workspace.status().stage != RoundStage.GENERATE_SALIENCY:
        run_due_stage(workspace.context)
    selected_keys = {task.key for task in list_rows(workspace, Task)}
    with open_synchronizer(workspace, label_studio__all_cleared=True):
        finished_round = workspace.round()
    tasks = list_rows(workspace, Task)
    assert finished_round.round == 1
    assert {task.key for task in tasks if task.form != Form.RATING} == selected_keys
    assert len({task.image_id for task in tasks}) == len(tasks)
    assert all(task.remote_id for task in tasks)
    assert all(task.reason for task in tasks)
    inclusion_probabilities = [task.inclusion_probability for task in tasks if "test image" in task.reason]
    assert inclusion_probabilities == [1] * workspace.status().test_images
