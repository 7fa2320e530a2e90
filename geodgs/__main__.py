from geodgs.cli.commands import main

main()
