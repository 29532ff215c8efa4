@echo off
rem Sets up what is missing, then runs the suite. Arguments go to `nanproof run`.
call "%~dp0setup.cmd"
if errorlevel 1 exit /b 1
"%~dp0..\.venv\Scripts\nanproof.exe" run %*
exit /b %errorlevel%
