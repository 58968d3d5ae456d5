# Development databases. `npm start` and `stocklock dev` bring these up when a Docker engine answers.
services:
  mysql:
    image: mysql:8.4
    command: --max-connections=1000
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: stocklock
      MYSQL_USER: stocklock
      MYSQL_PASSWORD: stocklock
    ports: ["127.0.0.1::3306"]
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      # Over TCP, because the image's set-up phase already answers on the socket.
      test: mysqladmin ping --host=127.0.0.1 --user=stocklock --password=stocklock
      interval: 1s
      retries: 120
  redis:
    image: redis:7.4
    command: redis-server --appendonly yes --appendfsync always --requirepass stocklock
    ports: ["127.0.0.1::6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli --no-auth-warning -a stocklock ping | grep PONG
      interval: 1s
      retries: 60

volumes:
  mysql:
  redis:
