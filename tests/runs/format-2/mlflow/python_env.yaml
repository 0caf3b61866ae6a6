python: 3.14.8
build_dependencies:
- pip==26.2.1
- setuptools
- wheel
dependencies:
- -r requirements.txt
