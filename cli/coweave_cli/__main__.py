from coweave_cli.main import app

app(prog_name="coweave")
