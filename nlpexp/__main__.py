from nlpexp.cli.main import main

main()
