from vitalsd.cli import main

main()
