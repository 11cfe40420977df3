services:
  hello:
    image: homeport-demo
    command: sh -c 'echo Hello > /www/index.html; trap exit TERM; httpd -f -v -p 80 -h /www & wait'
    ports: ["8080:80"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1/
      interval: 5s
