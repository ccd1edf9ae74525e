# As cases.sh, but on the two nodes ws1 and ws2.

finish() { until [ -z "$(squeue -h)" ]; do sleep 0.2; done; }
# Runs the script on standard input, with these options.
job() { { echo '#!/bin/bash'; cat; } > job.sh; sbatch --parsable --wait "$@" job.sh; echo "exit $?"; }
export WHO='echo $SLURM_PROCID/$SLURM_NTASKS $(hostname) $SLURM_NODEID/$SLURM_NNODES $SLURM_LOCALID'

same_script_runs_once_and_merges_the_tasks_files() {
    job -N 2 --ntasks-per-node=2 <<'END'
set -e
mkdir shards
export MASTER_ADDR=$(hostname)
srun sh -c 'sleep $SLURM_NODEID; echo $SLURM_PROCID $(hostname) $MASTER_ADDR > shards/$SLURM_PROCID'
cat shards/* > merged
echo merged on $(hostname)
END
}

same_variables_of_the_script() {
    job -N 2 --ntasks-per-node=2 --gres=gpu:2 <<'END'
for name in SLURMD_NODENAME CUDA_VISIBLE_DEVICES SLURM_{NNODES,JOB_NUM_NODES,NODEID,PROCID,LOCALID,NTASKS,NPROCS,TASKS_PER_NODE,NTASKS_PER_NODE,CPUS_ON_NODE,JOB_CPUS_PER_NODE,GPUS_ON_NODE}; do
    echo $name=${!name}
done
scontrol show hostnames; scontrol show hostnames "$SLURM_NODELIST"
END
}

same_variables_of_the_tasks() {
    job -N 2 --ntasks-per-node=2 --gres=gpu:2 <<'END'
export MINE='a b'; umask 027; ulimit -Sn 500; mkdir sub; cd sub
show='for name in MINE PWD SLURMD_NODENAME CUDA_VISIBLE_DEVICES SLURM_{JOB_ID,NNODES,JOB_NUM_NODES,NODEID,PROCID,LOCALID,GTIDS,NTASKS,TASKS_PER_NODE,STEP_ID,STEP_NUM_NODES,STEP_NUM_TASKS,STEP_TASKS_PER_NODE}; do
    echo $name=${!name}; done; umask; ulimit -Sn; scontrol show hostnames $SLURM_STEP_NODELIST'
srun -l bash -c "$show" | sort -s -k 1,1
srun -N 1 -n 1 -w ws2 bash -c "$show"
END
}

same_layouts() {
    job -N 2 --ntasks-per-node=2 -e /dev/null <<'END'
for options in '' -n1 -n2 -n3 '-N2 -n2' '-N1 -n2' '-w ws2' '-w ws2 -n1' '-N1 -n2 -w ws2' '-w ws2,ws1 -n2' '-w ws[1-2] -n2' \
    '-x ws1 -N1 -n1' '-r1 -N1 -n1' '-m cyclic' '-n2 --ntasks-per-node=1' '-w ws3' -N3; do
    echo "[$options]"; srun $options sh -c "$WHO" | sort; echo "exit ${PIPESTATUS[0]}"
done
END
}

same_layouts_without_a_number_of_tasks() {
    job -N 2 <<'END'
for options in '' -N1 '-N1 -w ws2' --ntasks-per-node=1; do echo "[$options]"; srun $options sh -c "$WHO" | sort; done
END
}

same_output_and_labels() {
    job -N 2 -o out -e errors <<'END'
srun -l sh -c 'echo out; echo error >&2; printf unended' 2> step.errors | sort; sort -o step.errors step.errors
echo "got $(srun -N1 -n1 -w ws2 hostname)"
srun -N1 -n1 -w ws2 sh -c 'echo to the job; echo and its errors >&2'
srun sh -c 'for n in $(seq 2000); do printf "half of "; echo $SLURM_PROCID; done' | sort | uniq -c
srun -N1 -n1 -w ws2 seq 500000 | cksum
END
}

same_files_of_steps() {
    job -N 2 --ntasks-per-node=2 <<'END'
srun -o 'task-%t-%n-%N.out' sh -c "$WHO"
srun -o joint.out sh -c "$WHO"; sort -o joint.out joint.out
END
}

same_input() {
    job -N 2 <<'END'
seq 200000 | srun -l cksum | sort
echo only | srun -N1 -n1 -w ws2 cat
END
}

same_exit_codes() {
    job -N 2 -e /dev/null <<'END'
srun sh -c 'exit $((SLURM_PROCID * 5))'; echo $?
srun sh -c '[ $SLURM_PROCID = 0 ] || kill -9 $$'; echo $?
srun -N1 -n1 -w ws2 no-such-program; echo $?
srun -K sh -c '[ $SLURM_PROCID = 1 ] || exit 3; sleep 100; touch survived' || echo failed
exit 7
END
}

same_steps_side_by_side() {
    job -N 2 <<'END'
for n in 1 2; do srun -N1 -n1 sh -c 'touch $(hostname); until [ -e ws1 -a -e ws2 ]; do sleep 0.1; done' & done; wait
END
}

same_steps_wait_for_cards() {
    job -N 2 --ntasks-per-node=2 --gres=gpu:2 -e /dev/null <<'END'
mkdir held
task='mkdir held/$(hostname)-$CUDA_VISIBLE_DEVICES || exit; touch $(hostname)-$CUDA_VISIBLE_DEVICES
until [ $(ls -d ws* | wc -l) = 4 ]; do sleep 0.1; done; echo done; rmdir held/$(hostname)-$CUDA_VISIBLE_DEVICES'
for n in 1 2 3 4 5 6; do srun -N1 -n1 --gres=gpu:1 --exact sh -c "$task" & done; wait
END
}

same_card_for_each_task() {
    job -N 2 --ntasks-per-node=2 --gpus-per-task=1 <<'END'
srun -l sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES' | sort
END
}

same_signal_to_srun() {
    job -N 2 <<'END'
srun bash -c 'trap "echo $(hostname) got it; exit" USR1; touch ready$SLURM_PROCID; while :; do sleep 0.1; done' > got 2> /dev/null &
until [ -e ready0 -a -e ready1 ]; do sleep 0.1; done
kill -USR1 $!; wait $!; echo $?; sort -o got got
END
}

same_cancel() {
    cat > job.sh <<'END'
#!/bin/bash
srun python3 -c "
import os, signal, sys
rank = os.environ['SLURM_PROCID']
signal.signal(signal.SIGTERM, lambda *_: (open('saved' + rank, 'w').close(), sys.exit()))
open('ready' + rank, 'w').close()
while True: signal.pause()"
touch went-on
END
    id=$(sbatch --parsable -N 2 -o /dev/null job.sh); until [ -e ready0 -a -e ready1 ]; do sleep 0.1; done
    scancel "$id"; finish; squeue -h -t all -j "$id" -o %T
}

same_array() {
    job -N 2 -a 1-2 -o 'out-%a' <<'END'
srun sh -c 'echo $SLURM_ARRAY_TASK_ID $SLURM_PROCID' | sort
END
}

same_script_without_srun() { echo 'echo once >> ran' | job -N 2; }

same_nodelist_and_exclude() {
    for options in '-w ws2' '-w ws[1-2]' '-N 2 -w ws2' '-x ws1' '-w nosuch'; do
        echo "[$options]"; echo 'echo $(hostname): $(srun hostname | sort) >> ran' | job $options -o /dev/null
    done
}

same_srun_outside_a_job_on_a_named_node() { echo fed | srun -w ws2 sh -c 'hostname; cat; exit 5'; echo "exit $?"; }

# What differs

# `$SLURM_JOB_NODELIST`
# Slurm: `ws[1-2]`. gpuco: `ws1,ws2`.
differs_spelling_of_the_list() { echo 'echo $SLURM_JOB_NODELIST' | job -N 2; }

# `-N 2 -n 4`
# Slurm: any split, such as three and one. gpuco: two on each.
differs_spread_of_tasks() { echo 'srun hostname | sort' | job -N 2 -n 4; }

# `srun --ntasks-per-node=1` in a job with more
# Slurm: ignored, with a warning. gpuco: obeyed.
differs_tasks_per_node_of_a_step() { echo 'srun --ntasks-per-node=1 hostname | sort' | job -N 2 --ntasks-per-node=2 -e /dev/null; }

# `-N 1 -w ws1,ws2`
# Slurm: refused. gpuco: it gets either.
differs_fewer_nodes_than_listed() { echo true | job -N 1 -w ws1,ws2 -o /dev/null; }
