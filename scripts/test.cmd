@echo off
rem Sets up what is missing, then runs nanproof's own tests. Arguments go to pytest.
setlocal
cd /d "%~dp0.."
call scripts\setup.cmd dev
if errorlevel 1 exit /b 1
rem The tests read and write UTF-8. Unlike PYTHONUTF8, this does not reach the commands that they start.
.venv\Scripts\python.exe -X utf8 -P -m pytest %*
exit /b %errorlevel%
