from coweave_worker.process import main

main()
