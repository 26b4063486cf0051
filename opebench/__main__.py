from opebench.cli import main

main()
