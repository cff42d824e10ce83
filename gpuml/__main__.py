from gpuml.cli import run

run()
