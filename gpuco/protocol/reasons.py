"""A reason is a code and its facts. This is the one place where they become words."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuco.common.units import counted, duration_text, memory_text
from gpuco.protocol.troubles import RULE_WARNINGS, TROUBLES

WORDING = {
    # Why a card is not taken
    "lost": "lost: {problem}",
    "denied": "not accessible: {problem}",
    "excluded": "left out by the config",
    "drained": "drained{note:note}, so it takes no new job",
    "draining": "drained{note:note}; {jobs:jobs} may finish",
    "undrained": "takes jobs again",
    "fatal_xid": "quarantined after Xid {xid}, {meaning}; reset it, then `gpuco resume` it",
    "failing": "quarantined, since CUDA failed on it in {count} jobs in a row; it is tried again in {left_s:duration}",
    "probe_failed": "quarantined, since CUDA cannot open it ({problem}); it is tried again in {left_s:duration}",
    "probing": "being checked, since CUDA failed in job {job}",
    "no_cuda": "waiting for CUDA to work on this host. {problem}",
    "cuda_back": "CUDA works again",
    "xid": "the driver reported Xid {xid}",
    "xid_on_its_card": "the driver reported Xid {xid} on GPU {gpu}",
    "its_card_lost": "its GPU {gpu} is {why}. If the job makes no progress, cancel it and use `gpuco retry`",
    "locked": "taken by another gpuco agent",
    "no_reading": "waiting for a fresh reading",
    "running": "running {jobs:jobs}",
    "lent": "running {jobs:jobs}, with {suspended:jobs} suspended",
    "stray": "in use by job {job}, which was not given this card",
    "releasing": "waiting for job {job}'s memory to be freed",
    "outside_active": "in use outside gpuco: pid {pid} is active",
    "outside_large": "in use outside gpuco: pid {pid} holds {used_mib:memory}",
    "outside_exclusive": "in use outside gpuco: pid {pid}, and the card takes one process only",
    "outside_hidden": "in use by a process that NVML does not identify",
    "near_limit": "cooling: {temperature_c:celsius}, and its hard limit is {limit_c:celsius}",
    "not_asked_for": "not among the cards asked for",
    "mig_instance": "a MIG instance, which a multi-GPU job cannot use",
    "too_small": "needs {need_mib:memory}, has {capacity_mib:memory} in all",
    "short_of_memory": "needs {need_mib:memory}, has {free_mib:memory} free",
    "reserved": "reserved for job {job}, which needs {gpus:gpus}{is_overdue:overdue}",
    "own_reservation": "reserved for this job's user",
    "set_aside": "reserved for {holder}{note:note} for another {left_s:duration}",
    "set_aside_soon": "reserved for {holder}{note:note} in {left_s:duration}, and this job may not have ended by then. "
    "A shorter --time lets it use this card when it is free",
    "over_budget": "held back by the power budget: even at the lowest limits it adds {need_w:.0f} W, "
    "and {left_w:.0f} of {budget_w:.0f} W are left",
    "over_budget_unlimited": "held back by the power budget: with no limit to hold it, it may add "
    "{need_w:.0f} W, and {left_w:.0f} of {budget_w:.0f} W are left",
    "awaits_server": "waiting for the server {server} to free its memory",
    "server_returning": "being given back to the server {server}",
    "borrowed": "borrowed from the server {server}, which a service would keep from coming back",
    "free": "free",
    # Outside servers
    "freeing_server": "the server {server} is idle, so it is told to free its memory for job {job}",
    "server_lent": "the server {server} has lent its cards",
    "server_returned": "the server {server} has its cards back",
    "server_problem": "the server {server}: {problem}",
    # What is set aside for a job on a shared card
    "allotted": "{mib:memory} is set aside for {who}: {why}",
    "allotted_all": "the whole card is set aside for {who}: {why}",
    "card_for_jobs": "the card has {capacity_mib:memory}{note:note}",
    "declared": "it declares {peak_mib:memory}, plus a margin of {margin_mib:memory}",
    "equal_runs": "{runs:equal_runs} peaked at {peak_mib:memory}, plus a margin of {margin_mib:memory}",
    "similar_runs": "{runs:other_runs} of its script peaked at {peak_mib:memory}, plus a margin of "
    "{margin_mib:memory}{note:note}",
    "own_peak": "its own peak has settled at {peak_mib:memory}, plus a margin of {margin_mib:memory}{note:note}",
    "growing": "its own peak is {peak_mib:memory} and still grows, plus a margin of {margin_mib:memory}",
    "outside_peak": "it has held at most {peak_mib:memory}, plus a margin of {margin_mib:memory}",
    "unknown_size": "its size is not known, so it takes most of a card; --vram says what it needs",
    # Why a card is not shared
    "unshared": "running {jobs:jobs}; not shared: {why}",
    "shared_too_late": "the jobs would be slower, and might run into the reservation for {holder} in {left_s:duration}",
    "unshared_outside": "{use}; not shared: {why}",
    "until_idle": "{why}. {who} gives way once it has been idle for {idle_s:duration}",
    "needs_it_there": "{why}. Job {job} cannot give way, since this job comes after it is ready",
    "stops_no_service": "{why}. A service that has given way stops no other, or the two would take turns for ever",
    "never_borrows": "{why}. A service cannot borrow from the server {server}, which could then never come back",
    "server_spared": "{why}. After a failed or unused loan, {server} is left alone for another {left_s:duration}",
    "blocked": "cannot start beside {who}, which will not give way. {remedy}",
    "could_lend": "{process} is idle and holds {used_mib:memory}. If it is a server, name it under [servers] in the "
    "config: jobs can then borrow its card",
    "outside_holds": "{process} holds {used_mib:memory}",
    "outside_lately": "pid {pid} has not been idle for a minute yet",
    "takes_what_it_finds": "job {job} looks like JAX, TensorFlow or vLLM, which take the memory that they find",
    "ran_out_before": "the last job like job {job} ran out of memory",
    "stops_by_clock": "job {job} seems to stop by the clock, and would train less. It shares only as a fraction",
    "near_time_limit": "if slowed, job {job} might need more than its --time",
    "cores_full": "the jobs are bound by the CPUs, and {busy:.1f} of {cores:g} are busy",
    "would_keep_waiting": "kept for job {job}, which is ahead in line and would have to wait longer",
    "alone_by_request": "job {job} runs alone",
    "other_user": "job {job} is another user's",
    "memory_unknown": "job {job}'s memory has not settled yet",
    "long_and_unproven": "job {job} takes over 12 hours, and two runs have yet to agree on its memory",
    "outgrown": "job {job} has outgrown its known memory",
    "untraced": "its use cannot be traced to them",
    "making_way": "job {job} is starting, ending or paused",
    "no_room_beside": "needs {need_mib:memory}, has {free_mib:memory} free beside what is set aside for {others}. "
    "For this job: {why}",
    "card_full": "it takes no more jobs",
    "no_gain": "sharing would gain too little: the card's work would change by {gain:+.0%}",
    "bad_pair": "it has run badly beside jobs like job {job} before",
    # Why a card is not lent
    "not_lent": "{taken}. Job {job} is not suspended: {why}",
    "not_preempted": "{taken}. Job {job} does not give way: {why}",
    "policy_never_suspends": "the policy lets no job give way",
    "shares_so_stays": "it shares its card with {jobs:jobs}, and only a job that is alone there can give way",
    "kind_failed_to_suspend": "a suspension of a job like it has failed",
    "suspended_lately": "it was suspended a short time ago, and may be again in {left_s:duration}",
    "card_cannot_suspend": "this card or its driver cannot do that, or MPS runs on it",
    "container_stays": "it runs in a container",
    "several_processes": "it has more than one process on the card",
    "not_seen_alone": "gpuco has not seen it on the card yet, or something else is at work there",
    "no_room_to_return": "the card has less than {margin_mib:memory} free, so it could not be brought back",
    "no_ram_to_suspend": "the host has too little free RAM for its {need_mib:memory} of GPU memory",
    "lender_is_due": "a job that is suspended on this card must get the card back first",
    "not_at_work": "it is starting, ending or paused",
    "started_overdue": "it was overdue when it started, and need not wait again",
    "cannot_be_suspended": "it cannot be halted safely, for example since it has a terminal or uses another card",
    "cannot_give_way": "it cannot save or be paused now. A pause needs a job with one card, that gpuco has seen there",
    "no_hours_to_preempt": "this job's GPU hours for the month are used up",
    "gave_way_itself": "this job is a service that has given way, and so interrupts no other",
    "one_card_only": "only a job with --checkpoint gives way to a job that needs several cards",
    "kept_for_other": "the card is reserved for another waiting job",
    "less_urgent": "this job has a lower priority than a job on the card",
    "would_never_return": "this job is a service with no --time, and would never give the card back",
    "needs_priority": "only a higher --priority interrupts a service, a multi-GPU job or one moved to the front",
    "too_little_gain": "this job is not more urgent, nor known to be short enough",
    "only_claims_short": "it is another user's, so this job needs a short --time or earlier runs, not an --estimate",
    "has_waited_longer": "counting the time since it was submitted, it is still ahead of this job",
    "into_reservation": "it would then still run when a reservation of its card begins",
    "not_worth_preempting": "that would cost more time than it saves",
    "would_not_help": "this job could not start even then ({why})",
    "one_suspension_at_a_time": "another job is being suspended first",
    # Cooldowns
    "limiting": "lowering its power limit, to hold {ceiling_c:celsius}",
    "limit_restored": "its power limit is restored",
    "limit_refused": "its power limit cannot be set ({problem}), so {ceiling_c:celsius} is held by pauses",
    "cannot_save": "its power limit cannot be set ({problem}), so no energy is saved. Setting one takes root",
    "budget_by_fewer_jobs": "its power limit cannot be set ({problem}), "
    "so the power budget can only keep jobs from starting",
    "cannot_restore": "its power limit cannot be restored yet ({problem})",
    "not_persistent": "persistence mode is off, so while no agent runs the driver can unload and lose the limit that "
    "holds the power budget. Turn it on: systemctl enable --now nvidia-persistenced, or nvidia-smi -pm 1",
    "own_limit": "someone else has set its power limit to {limit_w:.0f} W, and gpuco stays at or below that",
    "budget_exceeded": "the cards draw {draw_w:.0f} W, over the power budget of {budget_w:.0f} W, "
    "and no limit can bring that down. gpuco ends no job for it; cancel one, or stop the work outside the queue",
    "within_budget": "the cards are within the power budget again",
    "pausing": "paused now and then, to hold GPU {gpu} under {ceiling_c:celsius}",
    "cannot_hold": "GPU {gpu} is over {ceiling_c:celsius}, but no power limit can help, and this job cannot be paused",
    "ceiling_cost": "holding {ceiling_c:celsius} cost it about {lost_s:duration}, {share:.0%} of its run",
    "cooling": "cooling: {temperature_c:celsius}, throttled for {throttled_s:duration}; "
    "resumes at {resume_c:celsius} or in {left_s:duration}",
    "levelling": "cooling: {temperature_c:celsius}; every job starts from {resume_c:celsius}, "
    "or in {left_s:duration} at the latest",
    "resting": "resting: the policy's fixed rest ends in {left_s:duration}",
    "cooled": "cooldown over after {cooled_s:duration}, at {temperature_c:celsius}",
    # Cooling
    "throttles_hard": "its cooling is failing: at {temperature_c:celsius} it sustains only {power_w:.0f} W and "
    "{clock:.0%} of its clock. Check its fans, dust, and the airflow through the case",
    "fan_stopped": "its fan is stopped at {temperature_c:celsius} and {power_w:.0f} W. Check the fan, its cable, and "
    "any program that sets its speed",
    "runs_hotter": "its cooling has become worse: at {power_w:.0f} W it runs {excess_c:celsius} hotter than it did "
    "{days:.0f} days ago, beyond any rise in the other cards. Check for dust, a slow fan or a blocked intake",
    "runs_hotter_alone": "its cooling has become worse, or the room warmer: at {power_w:.0f} W it runs "
    "{excess_c:celsius} hotter than it did {days:.0f} days ago. Check for dust, a slow fan or a blocked intake",
    "warm_room": "all cards run at least {excess_c:celsius} warmer than they used to, so the room or the case is "
    "warmer, and no card is at fault",
    "fan_turns": "its fan turns again",
    "cooling_recovered": "its cooling works as before",
    "cooling_accepted": "its usual temperatures are learned anew, and any cooling alert is dismissed",
    # Why a job waits
    "host_reserved": "RAM and CPUs are reserved for job {job}, which needs {need}",
    "next_in_turn": "the policy runs one job at a time, and job {job} is next",
    "awaits_checkpoint": "waiting for {jobs:jobs} to checkpoint and exit for it",
    "awaits_workers": "waiting for {jobs:jobs} of an executor to end between two calls",
    "awaits_suspension": "waiting for {jobs:jobs} to be suspended for it",
    "no_card": "waiting for {gpus:free_gpus}{usable:free_now}",
    "no_cpu_slot": "all {slots} slots for CPU jobs are taken",
    "unified_full": "needs {need_mib:memory} of unified memory, and the host can spare {left_mib:memory}",
    "host_full": "needs {need} of the host, and running jobs leave {left}",
    "one_at_a_time": "the policy runs one job at a time, and job {job} is running",
    "card_blocked": "GPU {gpu}: {why}",
    "cannot_run": "it no longer fits this node. {problem}",
    "node_drained": "the node is drained{note:note}; run `gpuco resume` on that node to let it take jobs again",
    "disk_full": "no job starts until the agent's disk has room ({problem})",
    "no_launcher": "the agent can start no job, since its Python or gpuco has changed ({problem}). "
    "Restart it: `gpuco agent --stop`, then `gpuco agent --detach`",
    "no_driver": "waiting for the driver. {problem}",
    "user_jobs_full": "{user} may run at most {most} at a time{note:note}",
    "user_gpus_full": "{user} may have at most {gpus:gpus} at a time{note:note}",
    "user_host_full": "{user} may have at most {most} at a time ({key}), and their jobs count as {used}. "
    "An accurate {flag} on each job may let more run",
    "user_host_short": "needs {need}; {user} may have at most {most} at a time ({key}), and their jobs count as "
    "{used}. An accurate {flag} on each job may let more run",
    "over_user_limit": "can never start as it is: it asks for {asked}, and {user} may now have at most {most} "
    "({key}). Lower its {flag} with `gpuco edit`, or ask an administrator",
    "lab_limit_full": "{user} may have at most {most} at a time in the whole lab ({key})",
    "awaits_allowance": "waiting for the lab's head, which counts {keys} across all nodes",
    "user_barred": "{user} is barred from running jobs here ({key}). Ask an administrator",
    "out_of_hours": "{account} has used this month's {hours:g} GPU hours, so its jobs wait for the next month. "
    "An administrator can raise monthly_gpu_hours",
    "goes_last": "{waiting}. It goes last, since {account} has used this month's {hours:g} GPU hours",
    "recovered": "held, since the database was recovered or restored; `gpuco release` it unless it has run",
    "recovered_hold": "{hold}. It may have run, since the database was recovered or restored",
    "group_full": "its group runs at most {most} at a time",
    "needs": "waiting for {what} to {verb}",
    "needs_held_sweep": "{waiting}, but {group} is held, since its first jobs failed; see `gpuco queue --all {group}`",
    "needs_spent_group": "{waiting}, but {group} is held, since it has used its GPU hours; see `gpuco why {job}`",
    "needs_held_job": "{waiting}, but job {job} is held, since its code has changed; see `gpuco why {job}`",
    "not_yet": "set to start in {left_s:duration}",
    "held": "held{note:note} until `gpuco release`",
    "held_by_admin": "held by {by}{note:note}, until an administrator releases it",
    "released": "released{by:by}{note:note}",
    "tripped": "held, since the first {count} jobs of {group} each failed within a minute; see `gpuco show {job}`",
    "budget_spent": "{group} has used its {hours:g} GPU hours; `gpuco edit {group} --max-gpu-hours N` gives it more",
    "out_of_budget": "held, since {why}",
    "code_not_served": "held, since gpuco cannot give it what was submitted ({detail}). "
    "`gpuco edit {job} --current-code` runs the code as it is now; or undo the change, and run `gpuco release {job}`",
    "code_refused": "{detail}",  # of a cluster's job, on its node
    "code_renewed": "given the code as it is now{by:by}{note:note}",
    "stranded": "will not run, since {what} {ending}; it is queued again if you retry that",
    "unstranded": "queued again, since what it needs is being retried",
    "retried": "queued again by `gpuco retry`{by:from}{note:note}",
    "edited": "edited{by:by}{note:note}{options:colon}",
    "moved_to_front": "moved to the front{by:by}{note:note}",
    "its_turn": "waiting for its turn",
    # Why a job went next
    "oldest": "it was the oldest job that could start",
    "shortest": "it was the shortest waiting job, counting the time waited: {run_s:duration} ({source})",
    "critical_path": "of its pipeline's ready steps, it had the most work after it",
    "step_ranked": "its pipeline ranks it like a job of {run_s:duration}; counting the time waited, none was shorter",
    "service": "with no end, it ranks like a job of {run_s:duration}; counting the time waited, none was shorter",
    "others_estimates_false": "job {job} has an --estimate, and its user's have proved false",
    "holds_up_gang": "its other parts held their cards while it waited",
    "others_out_of_hours": "job {job} goes last, since {account} has used this month's {hours:g} GPU hours",
    "longest_queue": "its kind had the most jobs waiting",
    "backfill": "it should end before job {job}, for which the card is reserved, can start",
    "preempts": "job {job} was paused for it, which saves {saved_s:duration} of waiting",
    "keeps_it_waiting": "it is more urgent or much shorter than job {job}, which was suspended already",
    "preempted_for_it": "{jobs:jobs} had been pre-empted for it",
    "priority": "its priority of {priority} came first",
    "fair_share": "its user had used fewer cards lately, or had waited longer for one",
    "fronted": "it had been moved to the front",
    "overdue": "{times:other_jobs} went first, so it was next",
    "cards_were_free": "its cards were all free, and would not be again for long once smaller jobs had taken them",
    "try_unknown": "job {job}'s kind is new, and is being tried on a card already",
    "cool_after_hot": "a cool job after a hot one lets the card recover for free",
    "hot_after_cool": "the card had cooled, so it was a hot job's turn",
    "avoids_contention": "job {job} would have contended for memory with {rivals:jobs}",
    "instead_of_idling": "job {job} is hot and had to wait for a cooler card; this one could run meanwhile",
    "others_blocked": "job {job}, which was ahead of it, could not start",
    # Why a job got its cards
    "only_choice": "no other card was free",
    "asked_for": "those were the cards asked for",
    "first_of_equals": "the free cards were equally good, so it took the first",
    "most_headroom": "it had the best thermal position: {headroom_c:celsius} of headroom",
    "others_too_hot": "other free cards were past their throttle points",
    "best_forecast": "its thermal model forecast the most headroom for this job: {headroom_c:celsius}",
    "away_from_memory": "it was furthest from memory-intensive {rivals:jobs}",
    "closest_cards": "those were the closest free cards to each other",
    "fastest": "it was the fastest free card",
    "packed": "it was the fullest choice, which keeps other cards whole",
    "shares": "it fits beside {others}, and by sharing, the card does {gain:.0%} more work",
    "shares_briefly": "it fits beside {others}, and should take only about {run_s:duration}, less than it would wait",
    "beside_idle": "it fits beside idle {others}",
    "fraction_fits": "its fraction of the card fits beside {jobs:jobs}",
    "beside_paused": "its memory fits beside job {job}, which is paused",
    "borrows": "it borrows the card from suspended {jobs:jobs}",
    "no_gpu": "it needs no GPU",
    "expected": "it was expected to be {job_class:job_class} ({evidence})",
    "after_cooldown": "GPU {gpu} had cooled for {cooled_s:duration} first",
    # In a cluster
    "only_node": "sent to {node}, the only node that could run it",
    "only_free_node": "sent to {node}, the only node that had room for it",
    "best_node": "sent to {node}, to end in about {end_s:duration}; on {other} that would be {other_s:duration}",
    "apart_from_memory": "sent to {node}, away from memory-intensive work on {other}",
    "stands_by": "sent to wait its turn on {node}; it moves if another node comes free first",
    "withdrawn": "handed back to the cluster before it started",
    "on_node": "on {node}: {why}",
    "waits_for_node": "waiting for a node ({obstacles})",
    "node_lost": "its node is out of reach",
    "cancelled_out_of_reach": "{node} is out of reach; the job is cancelled there as soon as it answers",
    "taken_back": "taken back from {node}, since another node came free",
    "refused_by": "{node} refused it: {why}",
    "out_of_reach": "{node} is out of reach; the job may well be running there",
    "moved_from": "queued again, since {node} is out of reach and --move-after allows it",
    "node_back": "{node} answers again, so it stays there",
    "gone_from": "{node} is gone or no longer has it, so its result is unknown",
    "gang_sent": "sent to {nodes}{servers}, to run for about {run_s:duration}",
    "gang_stands_by": "sent to wait for {nodes}{servers}; it moves if other nodes come free first",
    "network": "at {traffic_mib_s:.0f} MiB a second of work ({source}), the network should add {network_s:duration}, "
    "most of it on {link}{shared}",
    "runner_up": "the next best choice, {nodes}, would cost it and other jobs {extra_s:duration} more",
    "gathering": "waiting until all its nodes have cards for it ({parts})",
    "on_nodes": "on {nodes}: {why}",
    "hold_over": "released its GPUs after {held_s:duration}: {nodes} had none free yet",
    "gang_taken_back": "taken back from its nodes before it started",
    "never_started": "released its GPUs: the head sent no start order",
    "lease_lapsed": "ended: the head never confirmed that the job's other parts had started",
    "cut_off": "ended itself, so that no second run can overlap it: {detail}",
    "part_is_ending": "waiting up to {left_s:duration} for its part on {node}, which is out of reach, to end itself",
    "part_may_run": "waiting for {node}, which is out of reach and may still run its last part; if that node is off "
    "for good, run `gpuco cluster forget {node}`",
    "part_not_launched": "its launch was interrupted before the program began",
    "part_requeued": "{why}",
    "part_ended": "on {node}: {why}",
    "part_lost": "{node} has been out of reach for {silent_s:duration}",
    "too_few_nodes": "it needs {wanted} nodes, and {able} can take it now",
    "too_few_slots": "it has {wanted} servers, and the nodes have room for {room} (jobs.cpu_slots)",
    "waits_for_better": "free, but it should end sooner on {nodes}",
    "waits_for_listed": "free, but it needs {nodes} too",
    # What became of a job
    "replaced": "cancelled, since it was submitted again",
    "superseded": "cancelled, since its pipeline was run again",
    "started": "started {gpus:on_cards} after waiting {waited_s:duration}",
    "stopping": "cancelled{by:by}{note:note}; waiting for it to end",
    "paused_for": "paused to let job {job} run",
    "paused_by_heat": "paused for a moment, to hold the temperature ceiling",
    "suspended_for": "suspended to let job {job} run",
    "stays_suspended": "still suspended, now to let job {job} run",
    "suspended": "suspended, until its card is free again",
    "suspended_too_long": "suspended for longer than suspension.max_s, since job {job} cannot be suspended or joined",
    "restoring": "being restored to its card, once that has room",
    "restored": "restored to its card",
    "restore_waits": "its restore had to wait: {problem}",
    "node_cannot_suspend": "no job is suspended, since a trial on a throwaway process failed ({problem}). "
    "Upgrade the driver, and turn on persistence mode; after `gpuco resume` or a reboot it is tried again",
    "host_memory": "ended before it could freeze the host: it went on taking unified memory, with {detail} left",
    "not_suspended": "it was not suspended, since {problem}",
    "suspension_failed": "its suspension failed ({problem}), but it runs on. Jobs of its kind are not suspended again",
    "not_restored": "it was ended, since the driver could not bring it back from a suspension ({detail}). "
    "Jobs of its kind are not suspended again",
    "suspended_until_resume": "suspended until `gpuco resume`, since the agent has let go of the driver",
    "resuming": "paused, and about to resume",
    "resumed": "resumed",
    "checkpointing": "sent {signal} to checkpoint, so that job {job} can start",
    "worker_makes_way": "this worker ends between two calls, so that job {job} can start",
    "service_makes_way": "stopped after {idle_s:duration} without work, so that job {job} can start",
    "service_made_way": "it gave way for another job while idle, and starts again when there is room",
    "preempted": "it was pre-empted, and is queued again",
    "preempted_by_force": "signal {signal} ended it as it was pre-empted, so it may not have saved; it is queued again",
    "files_changed": "its files had changed, so its memory needs a wider margin; it is queued again",
    "out_of_memory": "ran out of GPU memory (exit code {code})",
    "retry_alone": "ran out of GPU memory on a card that gpuco shared, so it is queued again to run alone{note:note}",
    "out_of_memory_shared": "ran out of GPU memory (exit code {code}) on a card that gpuco shared with other jobs; "
    "a retry runs it alone",
    "out_of_ram": "ran out of RAM (exit code {code})",
    "oom_killed": "killed for lack of RAM, {doubt}by the kernel's OOM killer (exit code {code})",
    "over_mem": "killed by the kernel's OOM killer, since it used more RAM than {limit} (the rule jobs.enforce). "
    "Ask for more with --mem",
    "retrying": "{why}; it is queued again for retry {number} of {retries}",
    "terminal_gone": "its terminal went away",
    "notify_failed": "its --notify failed: {why}. See {log}",
    "unmet_limits": "it runs without its submitter's {limits}, since the agent has stricter ones and the kernel "
    "forbids raising them. Restart the agent without those limits",
    "container_narrowed": "gpuco changed the options of its container, to give it its own cards only: {options}",
    "no_mps": "the MPS daemon no longer runs, so it runs without",
    "strayed": "NVML shows it on GPU {gpu}, which it was not given",
    "finished": "finished{note:note}",
    "exit_code": "exited with code {code}",
    "signalled": "killed by {signal}",
    "time_limit": "reached its time limit of {limit_s:duration}{note:note}",
    "trial_over": "profiled for {limit_s:duration}, and then ended",
    "cancelled": "cancelled{by:by}{note:note}",
    "idle_warning": "its cards{note:note} have been idle for {idle_s:duration} (the rule idle.warn_after_s). {outlook}",
    "idle_ended": "ended, since its cards{note:note} had been idle for {idle_s:duration} "
    "(the rule idle.end_after_s). Run work that needs no card with --gpus 0",
    "reservation_warning": "it will be ended in {left_s:duration}, for reservation {id} for {holder}{note:note}",
    "reservation_ended": "ended for reservation {id}, for {holder}{note:note}",
    "reservation_requeued": "sent {signal} to save for reservation {id}, for {holder}{note:note}, and queued again",
    "limit_extended": "its time limit is extended by what sharing its card may cost it",
    "time_by_rule": "its time limit is {limit_s:duration}, by the rule {key}",
    "no_scope": "it runs without a scope of its own, so nothing is enforced: {problem}",
    "cannot_start": "could not start: {detail}",
    "never_launched": "its launch was interrupted before the program began, so it is queued again",
    "reboot": "the machine rebooted while it ran",
    "requeued_at_reboot": "the machine rebooted while it ran, and its script has --requeue, so it is queued again",
    "requeued": "it called `scontrol requeue`, and is queued again",
    "unsupervised": "its supervisor was killed, so its exit code is unknown",
    "end_unknown": "how it ended is unknown, since the database was recovered or restored",
    "supervisor_lost": "its supervisor was killed. It runs on, but its progress is no longer read, and its exit code "
    "will be unknown, so it will not be retried",
    "leftovers": "ended {count:processes} that it left behind",
    "next_slice": "ended at or before its time limit of {limit_s:duration}, and is queued again to go on{note:note}",
    "too_many_slices": "used {count} slices of time in a row with no sign of getting further. Check that it "
    "loads its checkpoint; `gpuco retry` then goes on, and a longer --estimate allows more slices",
    "stalled_ended": "ended by --stop-if, since it had stalled: {evidence}",
    "not_finite_ended": "--stop-if counts it as failed, since {evidence}",
    "stopped_early": "stopped early, since {evidence}",
    # Warnings
    "stalled": "stalled: {evidence}",
    "not_finite": "{evidence}",
    "starved": "starved: its card was busy for {utilization:.0%} of the last five minutes. {why}",
    "no_such_metric": "it printed no metric {name!r}, so --stop-early could not judge it. {advice}",
    "failed_to_save": "it exited with code {code} when it was told to save, so it may not have saved",
    "no_loss_read": "it printed no loss, so --stop-if not_finite could not judge it. {advice}",
    "works_again": "it works again, so it is no longer stalled",
    "finite_again": "its loss is finite again",
    "fed_again": "it is no longer starved",
    "left_running": "its main process had ended, so gpuco ended what it had left behind: {commands}",
    "failed_in_background": "what failed is a process that it had left running: {command}",
    "code_changed": "changed between its submission and its start: {files}",
    "read_live": "it read other versions of these files than were submitted: {files}",
    "overwrote_later": "it read a file as submitted, and overwrote a later version, which is kept in {files}",
    "no_handler": "it was not sent {signal} to checkpoint, since none of its processes handles that signal, which "
    "would only kill it. Add a handler that saves and exits",
    "wrote_into_snapshot": "it wrote into its snapshot, and not into your directory: {files}",
    "killed_while_saving": "it was killed before it had ended by itself, so it may not have saved. A save is left to "
    "finish only while it is seen to write, for up to ten minutes, and never past a --grace",
    "output_incomplete": "a file of its output is incomplete: {problem}",
    # Notes on cards and the node
    "fitted": "thermal model fitted: its heat sink takes {tau_s:duration}, and the model is off by {error_c:.1f} °C",
    "policy_changed": "the policy is now {name}",
    "card_back": "answers again",
    "slow_link": "under load its PCIe link is {generation:g}.0 x{lanes:g}, where card and slot allow "
    "{best_generation:g}.0 x{best_lanes:g}. Check its seating, any riser, the BIOS, and what shares the slot's lanes",
    "link_well": "its PCIe link is at full speed again",
    "ecc_errors": "its memory has had errors that ECC could not correct. Check `nvidia-smi -q -d ECC` and its latest "
    "jobs' results, and reset the card",
    "awaits_remapping": "a failing part of its memory waits to be remapped. Drain the card and reset it, or reboot",
    "failed_remapping": "a failing part of its memory could not be remapped. Ask its vendor for a replacement",
    "memory_well": "a fault of its memory is no longer reported",
    "power_brake": "the power brake has slowed it. Check the power supply and the card's power cables",
    "brake_released": "the power brake has been off for an hour of work",
    "card_gone": "{name} ({uuid}) was here at the agent's last start, and is gone. Unless it was removed, check "
    "`dmesg`, its seating and its power cables",
}

COOLING_ALERTS = ("throttles_hard", "fan_stopped", "runs_hotter", "runs_hotter_alone")
HARDWARE_ALERTS = ("slow_link", "ecc_errors", "awaits_remapping", "failed_remapping", "power_brake")
CARD_ALERTS = (*COOLING_ALERTS, *HARDWARE_ALERTS)

# What other users get in place of the reasons that can name a path, or have an administrator's words to the owner.
PUBLIC_WORDING = {
    "cancelled": "cancelled",
    "stopping": "cancelled; waiting for it to end",
    "held_by_admin": "held by an administrator",
    "released": "released",
    "retried": "queued again by `gpuco retry`",
    "edited": "edited",
    "moved_to_front": "moved to the front",
    "cannot_start": "could not start",
    "code_not_served": "held, since its code has changed",
    "code_refused": "its code has changed",
    "code_renewed": "edited",
    "notify_failed": "its --notify failed",
    "retrying": "it failed, and is queued again for a retry",
    "not_finite": "its loss is not finite",
    "not_finite_ended": "--stop-if counts it as failed, since its loss was not finite",
    "stopped_early": "stopped early",
    "refused_by": "a node refused it",
}

CARD_PROBLEMS = ("lost", "drained", "draining", "fatal_xid", "failing", "probe_failed")  # it then takes no job
JOB_WARNINGS = (
    *TROUBLES,
    *RULE_WARNINGS,
    "supervisor_lost",
    "no_handler",
    "strayed",
    "xid_on_its_card",
    "suspension_failed",
    "not_suspended",
    "restore_waits",
)  # notes that also stay with the job

COUNTED_NOUNS = {
    "gpus": "GPU",
    "other_jobs": "other job",
    "processes": "process",
    "equal_runs": "equal run",
    "other_runs": "other run",
}
JOB_FACTS = ("job", "jobs", "rivals", "suspended")  # each is an id, or a list of them
OPTIONAL_FORMS = {"colon": ": {}", "by": " by {}", "from": " from {}", "note": " ({})", "free_now": "; {} free so far"}


def listed(noun: str, ids: Sequence[object]) -> str:
    return f"{noun}{'s' if len(ids) > 1 else ''} {', '.join(map(str, ids))}"


class _Wording(string.Formatter):
    def get_value(self, key: int | str, args: Any, kwargs: Any) -> Any:
        return kwargs.get(key) if key in ("by", "note") else kwargs[key]

    def format_field(self, value: Any, format_spec: str) -> Any:
        if format_spec in OPTIONAL_FORMS:
            return OPTIONAL_FORMS[format_spec].format(value) if value else ""
        match format_spec:
            case "duration":
                return duration_text(value)
            case "memory":
                return memory_text(value)
            case "celsius":
                return "an unknown temperature" if value is None else f"{value:.0f} °C"
            case "jobs":
                return listed("job", value) if value else "no job"
            case "on_cards":
                return f"on {listed('GPU', value)}" if value else "without a GPU"
            case "free_gpus":
                return "a free GPU" if value == 1 else f"{value} free GPUs"
            case "job_class":
                return "a light job" if value == "light" else f"{value}-bound"
            case "overdue":
                return " and is overdue" if value else ""
            case noun if noun in COUNTED_NOUNS:
                return counted(value, COUNTED_NOUNS[noun])
        return super().format_field(value, format_spec)


@dataclass(frozen=True)
class Reason:
    code: str
    facts: dict[str, Any]

    @property
    def text(self) -> str:
        return _Wording().vformat(WORDING[self.code], (), self.facts)

    @property
    def plain_facts(self) -> dict[str, Any]:
        """Its facts, fit for JSON."""
        return {name: fact.text if isinstance(fact, Reason) else fact for name, fact in self.facts.items()}

    def with_ids(self, label_of: Callable[[int], object]) -> Reason:
        """Return it with other names for the jobs that it mentions."""

        def relabelled(name: str, fact: Any) -> Any:
            if isinstance(fact, Reason):
                return fact.with_ids(label_of)
            if name in JOB_FACTS and isinstance(fact, (list, tuple)):
                return [relabelled(name, each) for each in fact]
            return label_of(fact) if name in JOB_FACTS and isinstance(fact, int) else fact

        return Reason(self.code, {name: relabelled(name, fact) for name, fact in self.facts.items()})

    def __str__(self) -> str:
        """Its text, so that one reason can be a fact of another."""
        return self.text


@dataclass(frozen=True)
class WordedReason:
    """A reason that was stored, or that came from another node, and so has its text in place of its facts."""

    code: str
    text: str


AnyReason = Reason | WordedReason


def because(code: str, /, **facts: Any) -> Reason:
    return Reason(code, facts)
