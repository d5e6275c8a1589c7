from w2vrnn.cli.main import run

run()
