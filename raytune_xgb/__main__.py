from raytune_xgb.cli import main

main()
