from tooldecode.cli import main

raise SystemExit(main())
