from samerun.cli import main

main(prog_name="samerun")
