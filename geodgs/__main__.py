from geodgs.cli import main

main()
