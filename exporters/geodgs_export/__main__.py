from geodgs_export.cli import main

main()
