mod password;

types!(secret);
