"""Makes one Run out of the logs of a run and the launches that they record.

A folder rarely holds a single clean log. A training may have been killed and resumed, each launch may have been logged
in several files, and an earlier training may have left files too. `reader.read_run` sorts this out in five steps:

1. Each log is split where its steps go back (`restarts`), and each launch becomes a Training of its own (`history`,
   with `placement`).
2. Among the logs of one kind, a resume is joined to the launch that it continues (`trainings`, `merge.join_resume`).
   A resumed launch's state repeats the earlier rows, so states are not joined:
   one of them is chosen (`state_choice`).
3. The latest training of the most exact kind of log becomes the base (`trainings.latest_training`). That is usually
   the state, unless another log shows that a newer training followed it.
4. A log of another kind is merged into the base if both have the same values at the same steps (`merge.logs_agree`,
   `merge.merge_logs`). It adds the rows that the base lacks, and the ending if it goes further. If the values differ,
   the log belongs to another training, and is left out with a notice. A log that adds nothing is not listed among the
   run's sources, so a finished run with a whole state usually has only that one.
5. The side files are read, unless their contents or their times show that another training left them (`ownership`).
   `make_run` then makes the Run out of the training and what those files show.

For example, a training logs every 10 steps, is killed at step 250, resumes from step 200, and crashes at step 480:

    job-1.out                            steps  10 to 250
    job-2.out                            steps 210 to 480, then a traceback
    checkpoint-400/trainer_state.json    steps  10 to 400

Step 2 joins the two console logs into one that has steps 10 to 480. The rows of job-1.out after step 200 were
abandoned, and are left out. Step 3 takes the state as the base, because console output is rounded. Step 4 finds that
the two agree up to step 400, and adds steps 410 to 480 and the crash from the console logs.
"""
