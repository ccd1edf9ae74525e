"""The real agent, store, handlers and coordinator, in virtual time and on fake machines.

A test takes the fixture `world`, and types commands as users do. Ten minutes take a fraction of a second.

    def test_a_cancel_outlasts_a_crash(world):
        world.start("jobs.grace_s = 30", cards=1)          # optional; also nodes=2, policy=TOML and system=False
        job = world.submit("--retries 1 -- train work=900 ignores=TERM", user="bob")
        world.wait(job, "running")                         # with no state, until it has ended; returns its JSON
        world.run_for(60)
        world.gpuco(f"cancel {job}", user="bob")           # has .out, .err, .json and .ids; must exit 0, or `status`
        world.restart_agent()
        assert world.wait(job)["state"] == "cancelled"
        assert [run.signal_names for run in world.runs_of(job)] == [["SIGTERM", "SIGKILL"]]

Users         ada (the default, and the cluster's) and bob of the group vision, eve of speech, and ops of admins.
              `world.admin("drain 0")` and `world.reload(config)` act as an administrator.
A lab         `world.start_lab(config)` has three nodes, with ws1 as its head. Commands take `node="ws2"`.
              `world.nodes["ws2"].lacks = "why"` keeps from it what was typed elsewhere.
Programs      `train`, `tune`, `evaluate` or `serve`, with the arguments of `Behaviour` in `fakes/programs.py`.
              Each can also run under `--shell`, or as `docker run image train`. They run in `world.folder / "work"`.
Time          `world.now`, `run_for`, `until(condition)` and `wait`. It also passes while a command waits.
Code          `world.repository.edit()` makes a new `edition`. A run's `supervisor.edition` is the one that it got.
What is told  `world.show(job)`, `world.state(job)` and `world.notifications`
The truth     `world.runs_of(job)`, and `world.run_of(job)`, which waits for the first; see `fakes/runs.py`.
              `world.node.cards[0]` has `power_limit_w`, `temperature_c` and `airflow`.
Faults        `world.crash_agent()`, `start_agent()` and `restart_agent()`; `world.node.reboot()`
              `world.node.refuses_next_code = True`
              `world.node.agent` and `world.head`: `stop`, `start`, `kill`, `freeze`, `thaw`, `kill_at_commit`
              A run: `kill`. Its `supervisor`: `kill`, `stall`, `wake`. `world.node.disk`: `fill`, `make_room`.
              A card: `lose`, `hang`, `recover`, `report_xid`, `limit_by_hand`, `lock_by_hand`
              Its outside process: `start_outside_process`, `set_outside_load`, `end_outside_process`
              `world.node.start_server()`: `serve`, `stop`, `faults`. `world.node.keeper`: `kill`, `stall`
              `world.nodes["ws2"].channel`: `cut`, `disturb`, `mend`, and `scripted` for a request's next faults
              `world.datagrams`, between the nodes themselves: `cut_off`, `mend`, `deaf` and `lost_words`

The oracle judges after every command, and every ten seconds. `world.check_at_rest()` adds that all has ended.
A test that fails shows the last events of `world.story()`.

A seed draws a config, some minutes of commands from several users, and faults (`draws/scenario.py`). `make test-sim`
runs 200, and fails unless they reach all that `coverage.py` lists. It takes `SEEDS=5000 FIRST=200`, or `SEED=17` with
`STORY=1`. A seed does the same in any process, but any change to gpuco or to the draws changes what it does. So keep a
bug as a scripted test.

    Real                                                  Fake
    The command line, client, listener and handlers       Sockets, users and groups
    The agent from start to stop, the core and SQLite     The event loop, threads, clocks and the disk's faults
    A supervisor's decisions, and its reader of output    Its loop, link and journal (`fakes/supervisor.py`)
                                                          Processes, signals, shells, containers and suspension
    A keeper's decisions, and how it finds borrowers      Its loop, and one outside server on one card of a node
    Sampling, power limits and tracing                    NVML, on `sim/physics.py`. The fitter gives the true model.
    The coordinator, its gangs and the relays             Ray. Messages can be lost, repeated and late.
    The heartbeats between a job's parts                  UDP (`fakes/datagrams.py`)

The fakes go in through `queue/ports.py` and `agent/ports.py`. `fakes/system.py` patches what has no port.

There are no terminals, pipes, sbatch scripts, executors, systemd scopes, MIG or NUMA, and a reboot loses no write. The
watcher of unified memory is not run: its kill is a fault. Keys such as `jobs.enforce` and `jobs.log_limit_mib` are
drawn, but what they do is left to the tests with real processes. A run gets 4 slices, and not 100.

A test fails until a new option or key has its entry. To add:

    An option of submit     A line in `OPTIONS` (`draws/options.py`): how often it is given, and its values
    A config or policy key  A line in `CONFIG` or `POLICY` (`draws/rules.py`), with its values
    A command or a fault    A function in `draws/commands.py` or `draws/faults.py`
    What a program can do   A field of `Behaviour` (`fakes/programs.py`), and a line in `BEHAVIOURS`
    A promise               A function in `oracle/`, and a line in a list in its `__init__.py`
"""
