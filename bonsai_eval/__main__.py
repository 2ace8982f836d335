import sys


def start() -> None:
    try:
        from bonsai_eval.cli.main import main

        main()
    except KeyboardInterrupt:  # It may come while the imports are still under way.
        sys.exit(130)


if __name__ == "__main__":
    start()
