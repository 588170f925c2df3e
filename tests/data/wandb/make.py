"""Makes the projects in this folder with the real Trainer and the real W&B, which stays offline.

    python make.py current      with wandb 0.32.0 and transformers 5.27.1
    python make.py 2024         with wandb 0.17.9, transformers 4.46.3 and accelerate 1.0.1
    python make.py 2023         with wandb 0.15.12, transformers 4.35.2 and accelerate 0.24.1

The names of projects may follow. Each project has `wandb/` beside the output folder, and `truth.rows`: the rows as the
Trainer had them, a line of JSON each. Whatever a real run would have to keep private
has the word "private" in it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
LAUNCHES_BY_PROJECT = {
    "finished": ["finish"],
    "crashed": ["crash"],
    "killed": ["kill"],
    "resumed": ["crash", "resume"],
    "interrupted": ["interrupt"],
    "twice": ["twice"],
    "own-loop": ["own-loop"],
}
KEPT_FILES = ("*.wandb", "output.log", "trainer_state.json", "config.json")
ENVIRONMENT = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_HOST": "private-host",
    "WANDB_USERNAME": "private-user",
    "WANDB_PROJECT": "private-project",
    "WANDB_DISABLE_GIT": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "WANDB__SAVE_REQUIREMENTS": "false",
    "HF_HUB_OFFLINE": "1",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",  # Or transformers 4.35 cannot load its own checkpoint.
    "PYTHONWARNINGS": "ignore",
}


def make_project(launches: list[str], target: Path) -> None:
    """Run the launches in a folder with a neutral name, and keep the small files."""
    with tempfile.TemporaryDirectory(prefix="private-", dir="/tmp") as name:
        project = Path(name)
        shutil.copy(HERE / "train.py", project)
        for action in launches:
            environment = os.environ | ENVIRONMENT | {"HOME": name, "TMPDIR": name}
            subprocess.run([sys.executable, "train.py", action], cwd=project, env=environment, check=False)
            if action == "kill":
                time.sleep(5)  # W&B's own process outlives the script.

        shutil.rmtree(target, ignore_errors=True)
        for pattern in KEPT_FILES:
            for file in project.rglob(pattern):
                copy = target / file.relative_to(project)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        if (project / "truth.jsonl").exists():
            shutil.copy(project / "truth.jsonl", target / "truth.rows")  # Under its own name it would be a log.


if __name__ == "__main__":
    version, *names = sys.argv[1:]
    for project_name in names or LAUNCHES_BY_PROJECT:
        make_project(LAUNCHES_BY_PROJECT[project_name], HERE / version / project_name)
