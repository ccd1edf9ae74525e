def test_profiles_are_learned_kept_exported_forgotten_and_imported(agent):
    agent.run("wait", agent.submit_mock("bert", "30s"))
    agent.kill()
    agent.start()
    (learned,) = agent.json("profiles")["jobs"]
    assert (learned["class"], learned["peak_memory_mib"], learned["runs"]) == ("memory", 3072, 1)
    assert 100 < learned["power_w"] < 150
    assert learned["run_s"] >= 30

    (agent.work / "saved.toml").write_text(agent.run("profiles", "export").stdout)
    assert "no learned profile" in agent.run("profiles", "forget", "other", status=2).stderr
    agent.run("profiles", "forget", learned["id"])
    assert agent.json("profiles")["jobs"] == []
    for _ in range(2):
        agent.run("profiles", "import", "saved.toml")
    assert agent.json("profiles")["jobs"] == [learned]

    agent.submit_gated("--gpus", "all")
    waiting = agent.show(agent.submit_mock("bert", "30s"))
    assert (waiting["class"], waiting["class_source"]) == ("memory", "history")


def test_a_wrong_profile_file_names_the_key(live):
    (live.work / "p.toml").write_text('[[profile]]\ndirectory = "/"\nprogram = "x"\n[[profile.run]]\npower = 5')
    assert (
        "p.toml: profile[0].run[0].power: unknown key. Did you mean 'power_w'?"
        in live.run("profiles", "import", "p.toml", status=2).stderr
    )


def test_shipped_profiles_are_listed_without_an_agent(live):
    listing = live.json("profiles")
    assert {"sgemm", "resnet50", "bert", "pagerank"} <= set(listing["workloads"])
    assert {"balanced", "throughput", "benchmark", "fifo"} <= set(listing["policies"])


def test_the_printed_config_and_policy_are_valid_files(live):
    live.configure("[gpus]\nexclude = [1]\n[[mock.cards]]\nlacks = ['fan']")
    before = live.json("config")
    live.configure(live.run("config").stdout)
    assert live.json("config") == before
    (live.work / "copy.toml").write_text(live.run("config", "--policy", "benchmark").stdout)
    assert live.json("config", "--policy", "copy.toml") == live.json("config", "--policy", "benchmark") | {
        "name": "copy"
    }
