from bonsai_eval.cli.main import main

main()
