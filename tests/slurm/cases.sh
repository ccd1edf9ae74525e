# Each same_* function must give the same output, files and exit code under Slurm and under gpuco.
# Each differs_* function must not. The two lines above it become its row in docs/reference/slurm.md.
# Each starts in an empty folder.

script() { printf '%s\n' '#!/bin/bash' "$@" > job.sh; }
submit() { sbatch --parsable "$@"; }
wait_for() { until eval "$1"; do sleep 0.2; done; }
finish() { wait_for '[ -z "$(squeue -h)" ]'; }
state() { squeue -h -t all -j "$1" -o %T; }
reach() { wait_for "[ \"\$(state $1)\" = $2 ]"; }
status() { "$@"; echo "exit $?"; }
# Slurm's accounts lag behind its queue.
accounted() { finish; wait_for "sacct -nXP -j $1 -o State,JobName | xargs | grep -vE 'PENDING|RUNNING|allocation|^\$' > /dev/null"; }
show() { scontrol show job "$1" | tr ' ' '\n' | grep -E "^($2)="; }
GATE='until [ -e go ]; do sleep 0.1; done'

# Submitting

same_wrap() { sbatch --wrap 'echo "$SLURM_JOB_NAME $SLURM_JOB_ID"; echo error >&2'; finish; }

same_script_with_arguments() {
    script '#SBATCH -J fit' 'printf "[%s]\n" "$SLURM_JOB_NAME" "$@"'
    submit job.sh 'a b' --lr '' '*'; finish
}

same_script_on_standard_input() { printf '#!/bin/sh\n#SBATCH -o in.txt\nsqueue -h -j "$SLURM_JOB_ID" -o %%j\n' | sbatch; finish; }

same_script_in_python() {
    printf '#!/usr/bin/env python3\n#SBATCH -c 2\nimport os\nprint(os.environ["SLURM_CPUS_PER_TASK"])\n' > job.py
    submit job.py; finish
}

same_script_as_it_was_submitted() {
    script 'echo old'; id=$(submit -H job.sh); script 'echo new'
    scontrol release "$id"; finish
}

same_precedence_of_options_variables_and_directives() {
    script '#SBATCH -J directive' 'echo "$SLURM_JOB_NAME"' '#SBATCH -J too-late'
    submit job.sh; SBATCH_JOB_NAME=variable submit job.sh; SBATCH_JOB_NAME=variable submit -J option job.sh; finish
}

same_wait_gives_the_exit_code() { sbatch --wait --wrap 'exit 7'; }

same_file_patterns() {
    mkdir out; submit -J fit -o 'out/%x-%j-%u-%%.out' -e 'out/%N-%A.err' --wrap 'echo out; echo error >&2'; finish
}

same_open_modes() {
    echo before | tee appended > emptied
    submit -o appended --open-mode=append --wrap 'echo after'; submit -o emptied --wrap 'echo after'; finish
}

same_directory_and_input() {
    mkdir sub; echo fed > sub/in.txt
    submit -D sub -i in.txt --wrap 'cat; pwd; echo "$SLURM_SUBMIT_DIR"'; finish
}

same_exported_variables() {
    export ONE=1 TWO=2; script 'echo "${ONE-unset} ${TWO-unset} ${THREE-unset}"'
    for exported in ALL NONE ONE,THREE=3 ALL,THREE=3; do submit --export=$exported job.sh; done; finish
}

same_export_of_a_variable_that_is_set() { SEED=1 submit --export=ALL,SEED=2 --wrap 'echo "$SEED"'; finish; }

same_temporary_folder() { for TMPDIR in "$PWD/new" /no/such; do TMPDIR=$TMPDIR submit -e /dev/null --wrap 'cd "$TMPDIR" && pwd'; done; finish; }

same_account() {
    id=$(submit -A vision --wrap 'echo "$SLURM_JOB_ACCOUNT"'); accounted "$id"; sacct -nXP -j "$id" -o Account
}

same_umask() { umask 027; submit -o out --wrap 'touch made'; finish; stat -c %a out made; }

same_variables_of_a_job() {
    script '#SBATCH -N 1 -n 2 -c 1 --mem=1G --gres=gpu:2 -p gpuco' 'for name in SLURM_{JOB_{ID,UID,GID,USER,GPUS,NODELIST,NUM_NODES,PARTITION,CPUS_PER_NODE},JOBID,NNODES,NTASKS,NPROCS,CPUS_{PER_TASK,ON_NODE},MEM_PER_NODE,GPUS_ON_NODE,TASKS_PER_NODE,PROCID,LOCALID,NODEID,GTIDS,SUBMIT_{DIR,HOST},CLUSTER_NAME} SLURMD_NODENAME CUDA_VISIBLE_DEVICES TMPDIR' 'do echo "$name=${!name}"; done'
    submit job.sh; finish
}

same_variables_of_a_job_that_asks_for_nothing() {
    submit --wrap 'echo "${SLURM_NTASKS-unset} ${SLURM_CPUS_PER_TASK-unset} $SLURM_TASKS_PER_NODE $SLURM_JOB_PARTITION"'; finish
}

same_bad_submissions() {
    script true
    status sbatch missing.sh; status sbatch --time=soon job.sh; status sbatch --no-such job.sh
    status sbatch --gres=gpu:99 job.sh; status sbatch --mem=99T job.sh; status sbatch -d soon:1 job.sh
    status sbatch -a 5-1 job.sh; status sbatch < /dev/null; status sbatch --wrap true job.sh
}

same_test_only() { status sbatch --test-only --wrap 'touch ran'; squeue -h; }

same_script_queues_its_next_link() {
    script 'echo "link $1" >> links' 'if [ "$1" -lt 3 ]; then sbatch -Q -o /dev/null -d afterok:$SLURM_JOB_ID job.sh $(($1 + 1)); fi'
    submit -o /dev/null job.sh 1; finish
}

# Arrays

same_array() {
    script '#SBATCH -a 2-6:2' 'echo $SLURM_ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}}'
    submit job.sh; finish
}

same_array_one_at_a_time() {
    submit -a 1,3,10%1 -o '%3a.out' --wrap 'mkdir lock && sleep 0.3 && rmdir lock && echo alone'; finish
}

same_array_in_the_queue() {
    id=$(submit -H -a 1-5 --wrap true); echo "$id"
    squeue -h -o '%i %T'; scancel "${id}_2"; squeue -h -r -o '%i %F %K'; squeue -h -o %i
}

# Dependencies

same_afterok_and_afterany() {
    good=$(submit -H -o /dev/null --wrap 'echo good >> order'); bad=$(submit -o /dev/null -d afterok:$good --wrap 'echo bad >> order; exit 1')
    last=$(submit -o /dev/null -d afterany:$good:$bad --wrap 'echo last >> order')
    squeue -h -j "$last" -o '%T %r'; scontrol release "$good"; finish
}

same_afternotok() {
    failed=$(submit --wrap 'exit 1'); cancelled=$(submit -H --wrap true)
    echo "$failed $cancelled"; submit -d afternotok:$failed:$cancelled --wrap 'echo handled'; scancel "$cancelled"; finish
}

same_chain_of_restarts() {
    id=$(submit -H -o /dev/null --wrap 'echo first >> ran; exit 1'); first=$id
    for link in second third fourth; do id=$(submit -o /dev/null -d afternotok:$id --wrap "echo $link >> ran"); done
    scontrol release "$first"; wait_for 'grep -qs second ran'; sleep 4
}

same_afternotok_of_an_array() {
    id=$(submit -a 0-1 -o /dev/null --wrap 'sleep $((2 - 2 * SLURM_ARRAY_TASK_ID)); echo $SLURM_ARRAY_TASK_ID >> order; exit $SLURM_ARRAY_TASK_ID')
    submit -o /dev/null -d afternotok:$id --wrap 'echo handled >> order'; finish; sort -o order order
}

same_after() {
    first=$(submit -H -o /dev/null --wrap "$GATE"); second=$(submit -o /dev/null -d after:$first --wrap 'touch go')
    sleep 1; state "$second"; scontrol release "$first"; finish
}

same_aftercorr() {
    first=$(submit -a 1-2 -o /dev/null --wrap "[ \$SLURM_ARRAY_TASK_ID = 2 ] || $GATE")
    submit -a 1-2 -o /dev/null -d aftercorr:$first --wrap 'echo $SLURM_ARRAY_TASK_ID >> order; touch go'; finish
}

same_dependency_on_one_task() {
    first=$(submit -a 1-2 -o /dev/null --wrap "[ \$SLURM_ARRAY_TASK_ID = 1 ] || $GATE")
    submit -o /dev/null -d "afterok:${first}_1" --wrap 'touch go'; finish
}

same_singleton() {
    for n in 1 2 3; do submit -J one -d singleton -o /dev/null --wrap "sleep 0.$((9 - 3 * n)); echo $n >> order"; done; finish
}

# Steps

same_srun_tasks() {
    script '#SBATCH -n 3' "srun -l sh -c 'echo \$SLURM_PROCID \$SLURM_LOCALID \$SLURM_NTASKS \$SLURM_STEP_ID \$SLURM_GTIDS' | sort" "srun -n 1 sh -c 'echo \$SLURM_STEP_ID \$SLURM_STEP_NUM_TASKS'"
    submit job.sh; finish
}

same_srun_labels_of_many_tasks() { submit -n 1 --wrap 'srun -O -n 11 -l echo task | sort; srun -l printf unended'; finish; }

same_srun_input() {
    script '#SBATCH -n 2' 'seq 3 | srun -l cat | sort' 'echo one | srun -l -n 1 cat' 'seq 50000 > numbers; srun -i numbers wc -l; rm numbers'
    submit job.sh; finish
}

same_srun_exit_codes() {
    script '#SBATCH -n 2 -e /dev/null' "srun sh -c 'exit \$((SLURM_PROCID + 3))'; echo \$?" "srun -n 1 sh -c 'kill -9 \$\$'; echo \$?" 'srun -n 1 no-such-program; echo $?' 'touch plain; srun -n 1 ./plain; echo $?' 'srun --no-such true; echo $?'
    submit job.sh; finish
}

same_srun_files() { submit -n 2 --wrap "srun -o 'task-%s-%t.out' sh -c 'echo \$SLURM_PROCID; echo error >&2'"; finish; }

same_srun_cards() {
    script '#SBATCH -n 2 --gpus-per-task=1' "srun -l sh -c 'echo \$CUDA_VISIBLE_DEVICES' | sort"
    submit job.sh; finish
}

same_srun_steps_side_by_side() {
    script '#SBATCH -n 2 -G 2' "for n in 1 2; do srun -n 1 -G 1 --exact sh -c 'touch card\$CUDA_VISIBLE_DEVICES; until [ -e card0 -a -e card1 ]; do sleep 0.1; done' & done; wait"
    submit job.sh; finish
}

same_srun_outside_a_job() { echo fed | status srun sh -c 'cat; exit 5'; srun -n 2 -l sh -c 'echo $SLURM_NTASKS' | sort; }

same_hostnames() { submit --wrap 'scontrol show hostnames "$SLURM_JOB_NODELIST"'; scontrol show hostnames 'gpu[08-10],head'; finish; }

# Watching and changing jobs

same_squeue_formats() {
    id=$(submit -H -J fit -t 1-02:03:00 -c 2 --mem=1G --wrap true)
    squeue; squeue -o '%.10i|%8j|%.4t|%T|%u|%l|%M|%D|%C|%m|%r|%Z'; squeue -h -O 'JobID:8,Name:6,State'
    squeue -h -n other; squeue -h -t R; squeue -h -u root -t PD -o %j
}

same_squeue_of_a_running_job() {
    id=$(submit -o /dev/null --wrap "$GATE"); reach "$id" RUNNING; squeue -h --me -o '%i %t %N %R %P'; touch go; finish
    status squeue -h -j "$id"; status squeue -h -j 999999
}

same_scontrol_show_job() {
    id=$(submit -H -J fit -t 90 -o out --wrap true)
    show "$id" 'JobId|JobName|JobState|TimeLimit|Restarts|ExitCode|WorkDir|StdOut'; status scontrol show job 999999
}

same_scontrol_changes() {
    id=$(submit --begin=now+1hour -t 10 --wrap true); squeue -h -o %r
    status scontrol update JobId="$id" TimeLimit=5; status scontrol hold "$id"; squeue -h -o '%l %T'
}

same_scancel() {
    id=$(submit -o /dev/null --wrap 'trap "echo saved > saved; exit" TERM; touch begun; sleep 100 & wait'); wait_for '[ -e begun ]'
    status scancel "$id"; finish; state "$id"
    submit -H -J one --wrap true; submit -H -J two --wrap true; status scancel -n one; squeue -h -o %j
    status scancel "$id"; status scancel 999999; status scancel
}

same_requeue() {
    script 'echo "run ${SLURM_RESTART_COUNT-0}"' '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }'
    id=$(submit --open-mode=append -e /dev/null job.sh); echo "$id"
    finish
}

same_signal_and_end_at_the_time_limit() {
    script '#SBATCH -t 1 --signal=B:USR1@30 -e /dev/null' 'trap "echo warned" USR1' 'while :; do sleep 1 & wait; done'
    id=$(submit job.sh); accounted "$id"; sacct -nP -j "$id" -o JobID,State,ExitCode; show "$id" 'JobState|Reason'
}

same_sacct_states() {
    good=$(submit -J good --wrap true); bad=$(submit -J bad --wrap 'exit 3'); killed=$(submit -J killed --wrap 'kill -9 $$')
    cancelled=$(submit -H -J cancelled --wrap true); scancel "$cancelled"; accounted "$good,$bad,$killed,$cancelled"
    sacct -X --parsable2 -j "$good,$bad,$killed,$cancelled" -o JobID,JobName,State,ExitCode | sed 's/ by 0//'
}

same_sacct_formats() {
    id=$(submit -J a-very-long-name -a 1-2 -t 5 -c 2 --wrap true); echo "$id"; accounted "${id}_1"; accounted "${id}_2"
    sacct -X -j "$id" -o JobID,JobName,User%6,State%-12,Timelimit,AllocCPUS,NNodes,NodeList; sacct -Xnp -j "${id}_2" -o jobid,state
    status sacct -n -j 999999; status sacct -o nosuch
}

same_sinfo() { sinfo; sinfo -h -o '%P %a %D %T %N %c'; sinfo -N; sinfo -s; }

# What differs

# A dependency can never be met
# Slurm: the job waits for ever. gpuco: it is `CANCELLED`, so an `afterany` of it then runs.
differs_dependency_that_cannot_be_met() {
    bad=$(submit -o /dev/null --wrap 'exit 1'); id=$(submit -d afterok:$bad --wrap true); reach "$bad" FAILED; sleep 2; state "$id"
}

# The folder of `--output` is missing
# Slurm: the job does not run. gpuco: the folder is made.
differs_missing_folder_for_output() { submit -o missing/out --wrap 'echo ran'; finish; }

# A job names no GPUs
# Slurm: it gets none. gpuco: it gets one.
differs_job_that_names_no_gpus() { submit --wrap 'echo "${CUDA_VISIBLE_DEVICES:+has a card}"'; finish; }

# `$SLURM_TMPDIR`
# Slurm: only where a site adds it. gpuco: always set.
differs_scratch_folder() { submit --wrap 'echo "${SLURM_TMPDIR:+has one}"'; finish; }

# `sacct` of a job with steps
# Slurm: a line for each. gpuco: none.
differs_steps_in_sacct() { id=$(submit --wrap 'srun true'); accounted "$id"; sacct -nP -j "$id" -o JobID; }

# `--time=0:30`
# Slurm: a minute. gpuco: 30 seconds.
differs_seconds_of_a_limit() { submit -H -t 0:30 --wrap true; squeue -h -o %l; }

# `dirname "$0"`
# Slurm: its spool folder. gpuco: the script's own folder.
differs_place_of_the_script() { script '[ "$(dirname "$0")" = "$SLURM_SUBMIT_DIR" ] && echo beside'; submit job.sh; finish; }

# A dependency on an unknown id
# Slurm: ignored. gpuco: refused.
differs_dependency_on_an_unknown_job() { status sbatch -Q -d afterok:999999 --wrap true; finish; }

# `after:ID+MINUTES`, or dependencies joined by `?`
# Slurm: obeyed. gpuco: refused.
differs_delay_or_choice_of_dependencies() {
    id=$(submit -H --wrap true); status sbatch -Q -d "after:$id+1" --wrap true; status sbatch -Q -d "afterok:$id?afternotok:$id" --wrap true
}

# `sacct` of a cancelled job
# Slurm: `CANCELLED by UID`. gpuco: `CANCELLED`.
differs_who_cancelled() { id=$(submit -H --wrap true); scancel "$id"; accounted "$id"; sacct -nXP -j "$id" -o State; }

# `$SLURM_TASK_PID`, and the variables about Slurm's daemons and topology
# Slurm: set. gpuco: not set.
differs_pid_of_a_task() { submit --wrap 'echo "${SLURM_TASK_PID:+is set}"'; finish; }

# `$SLURM_JOB_NAME` of an unnamed script on standard input
# Slurm: not set. gpuco: `sbatch`.
differs_name_of_a_script_on_standard_input() { printf '#!/bin/sh\necho "$SLURM_JOB_NAME"\n' | submit; finish; }
