@echo off
rem Selects the interpreter for make_venv.py, which creates .venv: PYTHON if it is set, or else the version in
rem .python-version, or else any supported version.
setlocal
set interpreter="%PYTHON%"
if defined PYTHON goto selected
rem py is the launcher from python.org. It starts an installed version, the newest by default, even if not on PATH.
for /f "usebackq" %%V in ("%~dp0..\.python-version") do set interpreter=py -%%V
%interpreter% -c "" >nul 2>nul
if not errorlevel 1 goto selected
set interpreter=python
python -c "import sys; sys.exit(sys.version_info < (3, 12))" >nul 2>nul
if not errorlevel 1 goto selected
py -c "" >nul 2>nul
if not errorlevel 1 set interpreter=py
:selected
%interpreter% -c "" >nul 2>nul
if errorlevel 1 goto missing
%interpreter% "%~dp0make_venv.py" %*
exit /b %errorlevel%
:missing
echo error: nanproof needs Python 3.12 or later, and found none. Install one, or set PYTHON to its path. 1>&2
exit /b 1
