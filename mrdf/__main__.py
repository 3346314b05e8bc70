from mrdf.cli import main

main()
