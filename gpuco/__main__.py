from gpuco.cli.main import main

raise SystemExit(main())
