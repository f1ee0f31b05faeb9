from gatecall.cli import main

main(prog_name="gatecall")
